import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from artauth.attribution.training.recipes import TRAINING_TASKS
from artauth.distributed.train.prefetch import prefetch_to_device
from artauth.distributed.train.step import TrainingStep
from artauth.io.storage import StoragePath
from artauth.io.weights import serialize_weights
from artauth.models.backbones import Backbone

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")

STEP_COUNT = 60


def create_task(recipe, directory, image_count=32 * STEP_COUNT):
    start = StoragePath.from_uri(directory / "start")
    torch.manual_seed(0)
    start.write(serialize_weights(Backbone("resnet10t", 224, weights=None, pretrained=False)))
    return TRAINING_TASKS[recipe](
        backbone="resnet10t", initial_weights=start, artist_count=3, image_count=image_count,
        validation_set=None, epoch_count=1,
        batch_size=32, seed=0,
    )  # fmt: skip


def generate_batches(batch_count, batch_size=32):
    """Yield noise images in which the channel that the label names is brighter."""
    for _ in range(batch_count):
        labels = torch.randint(3, (batch_size,))
        pixels = torch.randint(128, (batch_size, 224, 224, 3), dtype=torch.uint8)
        pixels[range(batch_size), :, :, labels] += 100
        yield pixels, labels


@pytest.mark.parametrize("recipe", TRAINING_TASKS)
@pytest.mark.slow
def test_training_step_compiles_to_one_graph(recipe, tmp_path):
    graphs = []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    training_step = TrainingStep(create_task(recipe, tmp_path), torch.device("cpu"))
    training_step.compile(backend=record_graph, fullgraph=True)
    for batch in generate_batches(2, batch_size=2):
        training_step.train_batch(batch)
        training_step.sum_validation_metrics([batch])
    assert len(graphs) == 1


@requires_gpu
def test_only_long_runs_are_compiled(tmp_path):
    training_step = TrainingStep(create_task("paper", tmp_path, 32 * 6000), torch.device("cuda"))
    assert training_step.should_compile(completed_step_count=0)
    assert not training_step.should_compile(completed_step_count=5000)


@requires_gpu
def test_prefetch_keeps_order_and_contents_while_the_gpu_is_busy():
    batches = ([torch.full((1 << 20,), index)] for index in range(100))
    matrix, means = torch.rand(4096, 4096, device="cuda"), []
    for (tensor,) in prefetch_to_device(batches, torch.device("cuda")):
        matrix @ matrix
        means.append(tensor.double().mean())
    assert torch.stack(means).tolist() == list(range(100))


@requires_gpu
@pytest.mark.parametrize(("recipe", "uses_ddp"), [("paper", True), ("finetune", False)])
def test_compiled_steps_learn_between_validations(recipe, uses_ddp, tmp_path, monkeypatch, request):
    torch.compiler.reset()
    training_step = TrainingStep(create_task(recipe, tmp_path), torch.device("cuda"))
    if uses_ddp:
        monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
        distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
        request.addfinalizer(distributed.destroy_process_group)
        training_step.replica = DistributedDataParallel(training_step.network)
    training_step.compile()
    losses = []
    for _ in range(2):
        batches = training_step.prefetch_batches(generate_batches(STEP_COUNT // 2))
        losses += [training_step.train_batch(batch)["loss"] for batch in batches]
        sums = training_step.sum_validation_metrics(generate_batches(3, batch_size=7))
    assert losses[-1] < 0.6 * losses[0]
    assert sums["rows"] == 21
    assert sums["accuracy"] == pytest.approx(21)
