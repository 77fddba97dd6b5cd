import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from artauth import Client, ServiceError
from artauth.service.config import ModelDeploymentConfig, ServiceConfig
from tests.support import ServiceProcess, is_listening, wait_until

RUN_SERVICE_SCRIPT = """
import sys
from artauth.service.config import ServiceConfig
from artauth.service.local import run_service
_, config_json, _, port = sys.argv
run_service(ServiceConfig.model_validate_json(config_json), "127.0.0.1", int(port))
"""


def test_autoscaling_batch_isolation_and_shutdown(artist_model, three_artist_dataset):
    """One test covers all three, because starting a service is slow."""
    artists = ModelDeploymentConfig(
        model=str(artist_model),
        min_replicas=0,
        max_replicas=2,
        target_requests=2,
        upscale_seconds=0,
        downscale_seconds=3,
        threads=1,
        cpus=0.1,
        batch_size=4,
    )
    config_json = ServiceConfig(artists=artists, local=True).model_dump_json()
    command = [sys.executable, "-c", RUN_SERVICE_SCRIPT, config_json]
    paths = sorted(three_artist_dataset.glob("*/?.jpg"))
    expected_outcomes = {path: path.parent.name for path in paths} | {b"not an image": 422}
    with ServiceProcess(command, os.environ | {"ARTAUTH_API_KEY": "k"}, "k") as service:
        stop_event, outcomes = threading.Event(), set()

        def send_requests(image):
            client = Client(service.url, "k")
            while not stop_event.is_set():
                try:
                    outcomes.add((image, client.attribute(image).candidates[0].artist))
                except ServiceError as error:
                    outcomes.add((image, error.status))

        with ThreadPoolExecutor(len(expected_outcomes)) as executor:
            futures = [executor.submit(send_requests, image) for image in expected_outcomes]
            try:
                wait_until(lambda: len(service.find_replicas("artists")) == 2)
                wait_until(lambda: len(outcomes) >= len(expected_outcomes))
            finally:
                stop_event.set()
        for future in futures:
            future.result()
        assert outcomes == set(expected_outcomes.items())

        wait_until(lambda: not service.find_replicas("artists"))
        readiness = requests.get(f"{service.url}/readyz").json()
        assert readiness == {"ready": True, "parts": {"artists": True}}
        assert service.client.attribute(paths[0]).candidates
        with pytest.raises(ServiceError, match="has no registry"):
            service.client.identify(paths[0])

        service.process.terminate()
        assert service.process.wait(60) == 0
        assert not is_listening(service.port)
