import os
import subprocess
import uuid
from urllib.parse import urlsplit

import pytest
from pyarrow import fs

from artauth.io.storage import StoragePath
from tests.support import find_free_port, is_listening, require_executable, run_process, wait_until


@pytest.fixture(scope="package")
def object_store(tmp_path_factory):
    """The URI of a bucket in SeaweedFS on loopback, whose credentials are in the environment."""
    port = urlsplit(os.environ["AWS_ENDPOINT_URL"]).port
    port_options = [
        f"-{part}.port{kind}={port if (part, kind) == ('s3', '') else find_free_port()}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    data_directory = tmp_path_factory.mktemp("s3")
    command = [
        require_executable("weed"), "server", "-s3", f"-dir={data_directory}", *port_options,
        "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=256", "-volume.max=100", "-master.electionTimeout=1s",
    ]  # fmt: skip
    with run_process(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_until(lambda: is_listening(port))
        fs.FileSystem.from_uri("s3://museum?allow_bucket_creation=true")[0].create_dir("museum")
        yield "s3://museum"


@pytest.fixture
def bucket(object_store):
    return f"{object_store}/{uuid.uuid4().hex[:8]}"


@pytest.fixture
def upload_directory(bucket):
    """A function that copies a local directory to `bucket`/name, and returns that URI."""

    def copy_to_bucket(directory, name):
        destination = StoragePath.from_uri(bucket) / name
        for file in filter(os.path.isfile, directory.rglob("*")):
            (destination / str(file.relative_to(directory))).write(file.read_bytes())
        return f"{bucket}/{name}"

    return copy_to_bucket
