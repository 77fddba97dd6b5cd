import json

import pytest

from artauth.workflows import doctor
from tests.support import find_free_port


def test_doctor_reports_a_fix_for_each_failure(run_cli, cluster, tmp_path):
    (tmp_path / "file").touch()
    arguments = [
        *("--storage", tmp_path, "--storage", tmp_path / "file"),
        *("--milvus", f"http://127.0.0.1:{find_free_port()}"),
        *("--backbone", "resnet10t", "--json"),
    ]
    offline_env = cluster.env | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    lines = run_cli("doctor", *arguments, env=offline_env, status=1).stdout.splitlines()
    results = [*map(json.loads, lines)]
    assert [result["ok"] for result in results] == [True] * 4 + [False, False, True, False]
    storage_fix, milvus_fix, weights_fix = (
        result["detail"].rpartition(";")[2] for result in results if not result["ok"]
    )
    assert "free space" in storage_fix
    assert "TOKEN" in milvus_fix
    assert "--weights" in weights_fix


@pytest.mark.slow
def test_gpu_check_script_runs_with_cpu_substituted(monkeypatch, capsys):
    """The script is a string, so no other check notices a renamed function in it."""
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "test device")
    exec(doctor._GPU_CHECK_SCRIPT.replace('"gpu"', '"cpu"').replace("gpu=True", "gpu=False"), {})
    assert capsys.readouterr().out == "test device\n"
