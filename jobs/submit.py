"""Submit a job of jobs.yaml through Ray's Jobs API, stream its log, and exit with its status.

    python jobs/submit.py survey --bucket s3://my-bucket [-- more options of the command]

`RAY_ADDRESS` is the URL of the head's dashboard, by default the one that `ray dashboard` forwards.
`RAY_AUTH_MODE` and `RAY_AUTH_TOKEN` configure authentication.
"""

import argparse
import asyncio
import os
import shlex
import sys
import tempfile
import zipfile
from pathlib import Path

import yaml
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

JOBS = yaml.safe_load(Path(__file__).with_name("jobs.yaml").read_text())


def main() -> int:
    """Submit the job that the command line names, and return its exit status."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--bucket", required=True, help="the URI of the inputs and results")
    parser.add_argument("--wheel", type=Path, help="run this build instead of the installed one")
    parser.add_argument("--no-wait", action="store_true", help="print the job id and exit")
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_intermixed_args()

    job, address = JOBS[arguments.job], os.environ.get("RAY_ADDRESS", "http://127.0.0.1:8265")
    try:
        client = JobSubmissionClient(address)
    except (ConnectionError, AuthenticationError) as error:
        cause = str(error).strip().splitlines()[0]
        parser.exit(2, f"{cause} Check RAY_ADDRESS, RAY_AUTH_MODE and RAY_AUTH_TOKEN.\n")
    command = f"{job['entrypoint']} {shlex.join(arguments.options)}"
    entrypoint = command.replace("$ARTAUTH_BUCKET", shlex.quote(arguments.bucket.rstrip("/")))
    runtime_env = job["runtime_env"]
    with tempfile.TemporaryDirectory() as wheel_directory:
        if arguments.wheel:  # As a py_module, pip would install its dependencies.
            zipfile.ZipFile(arguments.wheel).extractall(wheel_directory)
            runtime_env = runtime_env | {"working_dir": wheel_directory}
        job_id = client.submit_job(entrypoint=entrypoint, runtime_env=runtime_env)
    print(job_id, flush=True)
    if arguments.no_wait:
        return 0
    asyncio.run(_stream_logs(client, job_id))
    info = client.get_job_info(job_id)
    print(f"{job_id}: {info.status}", file=sys.stderr)
    return 0 if info.status == JobStatus.SUCCEEDED else info.driver_exit_code or 1


async def _stream_logs(client: JobSubmissionClient, job_id: str) -> None:
    async for lines in client.tail_job_logs(job_id):
        print(lines, end="", flush=True)


if __name__ == "__main__":
    sys.exit(main())
