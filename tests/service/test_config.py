from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from artauth import InputError
from artauth.service.auth import ApiKeys
from artauth.service.config import ServiceConfig

CONFIG_PATHS = sorted((Path(__file__).parents[2] / "serve").glob("*.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize("path", CONFIG_PATHS, ids=lambda path: path.name)
def test_cluster_config_is_valid(path, monkeypatch):
    from ray.serve.schema import ServeDeploySchema

    monkeypatch.setenv("ARTAUTH_BUCKET", "gs://museum/")
    (application,) = ServeDeploySchema.model_validate(yaml.safe_load(path.read_text())).applications
    config = ServiceConfig.model_validate(application.args)
    assert config.craquelure.registry == "gs://museum/artauth/registry"
    assert (config.artists.gpus > 0) == (path.stem == "gpu")


def test_config_reads_documented_keys():
    config = ServiceConfig.model_validate({"gateways": 2, "queue": 3, "max_bytes": 4})
    assert config.gateway_count == 2
    assert config.max_concurrent_requests == 3
    assert config.max_upload_bytes == 4


def test_cluster_config_rejects_registry_on_local_disk():
    craquelure = {"registry": "/data/registry", "milvus": "http://milvus:19530"}
    with pytest.raises(ValidationError, match="pod's own disk"):
        ServiceConfig.model_validate({"craquelure": craquelure})


@pytest.mark.parametrize(
    ("entries", "expected_message"),
    [("", "needs a key"), ("a:read:secret b:admin:secret2", "entry 2")],
)
def test_invalid_api_keys_are_rejected_without_disclosure(entries, expected_message, monkeypatch):
    monkeypatch.delenv("ARTAUTH_API_KEY", raising=False)
    monkeypatch.setenv("ARTAUTH_API_KEYS", entries)
    with pytest.raises(InputError, match=expected_message) as exception_info:
        ApiKeys.from_environment()
    assert "secret" not in str(exception_info.value)
