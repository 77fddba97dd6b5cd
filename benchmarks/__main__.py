"""Run benchmarks and write each one's figures, with the hardware, to `results/NAME.json`."""

import argparse
import json
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from benchmarks.measure import describe_machine

BENCHMARKS = {
    "similarity-kernels": "similarity:measure_kernels",
    "similarity": "similarity:measure_command",
    "similarity-paper-size": "similarity:measure_paper_size",
    "tiling": "tiling:measure_gigapixel_tiff",
    "tiling-flat-jpeg": "tiling:measure_flat_jpeg",
    "tile-backbone": "tile_models:measure_backbone_accuracy",
    "tile-cnn": "tile_models:measure_cnn_accuracy",
    "tile-sweep": "tile_models:measure_sweep",
    "tile-gigapixel-map": "tile_models:measure_gigapixel_map",
    "tile-maps": "tile_models:measure_maps",
    "canvas": "canvas:measure_canvas",
    "canvas-folds": "canvas:measure_folds",
    "artists-probe": "artists:measure_probe",
    "artists-recipes": "attribution:compare_recipes",
    "artists-resnet101": "attribution:measure_resnet101",
    "artists-precision": "attribution:measure_quantization",
    "training-throughput": "training:measure_throughput",
    "crack-model": "crack_model:measure_crack_model",
    "identity": "identity:measure_trials",
    "identity-real-pairs": "identity_real:measure_real_pairs",
    "identity-lookalikes": "identity_real:measure_lookalikes",
    "identity-large": "identity:measure_large_photographs",
    "identify": "identity:measure_identification",
    "damage-real": "damage:measure_real_damage",
    "damage-simulated": "damage:measure_simulated_damage",
    "damage-large": "damage:measure_large_pair",
    "fingerprinting": "registry:measure_enrolment_rate",
    "registry-large": "registry:measure_large_registry",
    "registry-references": "history:measure_many_references",
    "registry-placement": "history:measure_placement",
    "registry-listing": "history:measure_listing",
    "search": "search:measure_search",
    "duplicates": "duplicates:measure_duplicates",
    "duplicates-scaling": "duplicates:measure_scaling",
    "service": "service:measure_throughput",
    "service-admission": "service:measure_admission",
    "service-soak": "service:run_soak_test",
    "interfaces": "capacity:measure_interfaces",
    "capacity": "capacity:measure_growth",
}
GPU_BENCHMARKS = {
    "gpu-similarity-kernels": "similarity_gpu:measure_kernels",
    "gpu-training-step": "training:measure_throughput",
    # These two need a complete installation. The first two need neither Ray nor the decoders.
    "gpu-similarity-paper-size": "similarity:measure_paper_size",
    "gpu-training-ray": "training_ray:measure_throughput",
}
KEPT_FOR_LATER_BENCHMARKS = {"artists-resnet101"}


def main() -> None:
    """Run the named benchmarks, or all that need no GPU."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    targets = BENCHMARKS | GPU_BENCHMARKS
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(targets))
    parser.add_argument("--gpu", action="store_true", help="run all GPU benchmarks")
    parser.add_argument("--data", type=Path, default=os.environ.get("ARTAUTH_TEST_DATA"))
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results")
    parser.add_argument("--keep", type=Path, help="a directory to leave models and inputs in")
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("name the directory of real images with --data or ARTAUTH_TEST_DATA")
    if unknown_names := set(arguments.names) - set(targets):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown_names))}")

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ARTAUTH_SIGNING_KEY"] = f"{scratch}/signing-key.pem"
        os.environ["XDG_STATE_HOME"] = scratch
        for name in arguments.names or (GPU_BENCHMARKS if arguments.gpu else BENCHMARKS):
            module, function = targets[name].split(":")
            directory = (arguments.keep or Path(scratch)) / name
            directory.mkdir(parents=True)
            # Use a new process, which no earlier benchmark has connected to Ray.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                run_benchmark = getattr(import_module(f"benchmarks.{module}"), function)
                figures = process.submit(
                    run_benchmark, arguments.data.resolve(), directory
                ).result()
            result = {"benchmark": name, "machine": describe_machine(), "figures": figures}
            text = json.dumps(result, indent=2)
            (arguments.results / f"{name}.json").write_text(text + "\n")
            print(text)
            if not arguments.keep and name not in KEPT_FOR_LATER_BENCHMARKS:
                shutil.rmtree(directory)


if __name__ == "__main__":
    main()
