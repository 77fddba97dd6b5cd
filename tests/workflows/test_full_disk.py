import json
import subprocess
import sys

import pytest

from tests.support import require_executable


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["fingerprint {0}/synthetic-dabs --registry {1}", "tile {0} --export --out {1}"]
)
def test_full_disk_is_reported_and_job_resumes(synthetic_directory, tmp_path, command):
    if subprocess.run([require_executable("unshare"), "-m", "true"]).returncode:
        pytest.skip("mounting a small file system requires a mount namespace")
    arguments = command.format(synthetic_directory, tmp_path / "out")
    job = f"{sys.executable} -m artauth {arguments}"
    script = f"""
        mount -t tmpfs -o size=600k none {tmp_path}
        {job} >&2; echo $?
        mount -o remount,size=200m {tmp_path}
        {job} >&2 && cat {tmp_path}/out/run.json
    """
    result = subprocess.run(["unshare", "-m", "sh", "-c", script], capture_output=True, text=True)
    first_status, _, record_text = result.stdout.partition("\n")
    record = json.loads(record_text)
    assert (first_status, record["complete"], record["skipped"]) == ("1", True, 0)
    assert "No space left" in result.stderr
    assert "Traceback" not in result.stderr
