import os
import subprocess
import sys

import pytest

# Ray schedules logical GPUs, so this needs no hardware.
PROGRAM = """
import os, time
from artauth import RunOptions
from artauth.distributed.executor import Executor

def run_unit(index):
    start_time = time.time()
    time.sleep(1)
    return index, os.environ["CUDA_VISIBLE_DEVICES"], os.getpid(), start_time

results = Executor(RunOptions(address="local")).map("Testing", run_unit, range(4), gpu=True)
assert [result[:2] for result in results] == [(index, "0") for index in range(4)], results
starts = sorted(result[2:] for result in results)
assert any(a[0] == b[0] and b[1] - a[1] < 1 for a, b in zip(starts, starts[1:])), results
"""


@pytest.mark.slow
def test_gpu_units_run_concurrently_in_an_actor():
    env = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 8, "GPU": 1}'}
    env |= {"CUDA_VISIBLE_DEVICES": "0", "RAY_enable_worker_prestart": "0"}
    subprocess.run([sys.executable, "-c", PROGRAM], env=env, check=True, timeout=300)
