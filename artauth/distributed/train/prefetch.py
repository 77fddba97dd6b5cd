"""Produce training batches and copy them to the GPU while earlier steps still run."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from artauth.distributed.train.task import Batch

_QUEUE_LENGTH = 8


def prefetch_to_device(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """Yield `batches` in order. For a GPU, a thread pins and copies them on a second stream."""
    if device.type != "cuda":
        yield from batches
        return
    source, stream = iter(batches), torch.cuda.Stream(device)

    def copy_next_batch() -> Batch | None:
        if (batch := next(source, None)) is None:
            return None
        with torch.cuda.device(device), torch.cuda.stream(stream):
            copies = [tensor.pin_memory().to(device, non_blocking=True) for tensor in batch]
            stream.synchronize()
        return copies

    with ThreadPoolExecutor(1) as pool:
        queue = deque(pool.submit(copy_next_batch) for _ in range(_QUEUE_LENGTH))
        while (batch := queue.popleft().result()) is not None:
            queue.append(pool.submit(copy_next_batch))
            for tensor in batch:  # Its memory must outlive the steps that are queued on the GPU.
                tensor.record_stream(torch.cuda.current_stream(device))
            yield batch
