"""The files in jobs/, cluster/ and k8s/."""

import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from unittest.mock import Mock

import jsonschema
import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder
from PIL import Image

from artauth.craquelure.simulation import camera, surfaces
from artauth.io.storage import StoragePath
from tests.support import (
    RayCluster,
    ServiceProcess,
    find_free_port,
    parse_command,
    read_code_blocks,
    require_executable,
    run_milvus_server,
    run_process,
    wait_until,
)

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
JOBS = yaml.safe_load((ROOT / "jobs" / "jobs.yaml").read_text())
OVERLAYS = ["cpu", "gpu"]


@cache
def build_manifests(overlay):
    command = [require_executable("kustomize"), "build", ROOT / "k8s" / "overlays" / overlay]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@cache
def parse_manifests(overlay):
    return [*yaml.load_all(build_manifests(overlay), yaml.CSafeLoader)]


def list_resources(overlay, kind):
    return [resource for resource in parse_manifests(overlay) if resource["kind"] == kind]


def read_image_environment():
    """Return the variables that the Dockerfile's ENV instructions set."""
    text = (ROOT / "cluster" / "Dockerfile").read_text().replace("\\\n", "")
    assignments = " ".join(re.findall(r"(?m)^ENV (.*)", text))
    return dict(assignment.split("=", 1) for assignment in shlex.split(assignments))


def parse_entrypoint(job):
    return parse_command(shlex.split(job["entrypoint"])[3:])


def forbid_unknown_fields(schema):
    """Return a copy of `schema` that rejects unknown fields, as strict validation does."""
    if not isinstance(schema, dict):
        return schema
    restriction = {"additionalProperties": False} if "properties" in schema else {}
    return restriction | {key: forbid_unknown_fields(value) for key, value in schema.items()}


@pytest.mark.slow
def test_every_batch_command_has_a_job_that_parses():
    commands = {parse_entrypoint(job) for job in JOBS.values()}
    assert commands >= {"survey", "similarity", "tile", "map", "attribute", "evaluate", "cracks"}
    assert commands >= {"fingerprint", "train artists", "train tiles", "train cracks"}
    assert commands >= {"authenticate", "search", "verify", "registry check"}
    for overlay in OVERLAYS:
        assert {
            parse_entrypoint(job["spec"]) for job in list_resources(overlay, "RayJob")
        } == commands


@pytest.mark.parametrize("name", ["aws", "gcp", "on-premises"])
def test_launcher_configs_match_ray_schema(name):
    config = yaml.safe_load((ROOT / "cluster" / f"{name}.yaml").read_text())
    jsonschema.validate(
        config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    )
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


@pytest.mark.slow
def test_launcher_mounts_token_in_home_of_image_user():
    from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    commands = []

    def record_command(command, **_):
        commands.append(command)
        if ".Config.Env" in command:
            return json.dumps([f"{k}={v}" for k, v in read_image_environment().items()]).encode()
        return b""

    config = yaml.safe_load((ROOT / "cluster" / "aws.yaml").read_text())
    runner = DockerCommandRunner(
        config["docker"] | {"disable_shm_size_detection": True},
        log_prefix="",
        node_id="head",
        provider=None,
        auth_config=config["auth"],
        cluster_name="artauth",
        process_runner=None,
        use_internal_ip=True,
    )
    runner.ssh_command_runner = Mock(run=record_command, cluster_name="artauth")
    file_mounts = config["file_mounts"] | {AUTH_TOKEN_REMOTE_PATH: "token"}
    runner.run_init(as_head=True, file_mounts=file_mounts, sync_run_yet=True)
    assert ":/home/ray/.ray/auth_token " in commands[-1]
    (key_path,) = re.findall(r"ARTAUTH_SIGNING_KEY=(\S+)", commands[-1])
    assert f":{key_path} " in commands[-1]


def test_image_searches_gke_driver_directory():
    assert "/usr/local/nvidia/lib64" in read_image_environment()["LD_LIBRARY_PATH"].split(":")


def test_aws_config_lists_permission_to_resolve_image_id():
    text = (ROOT / "cluster" / "aws.yaml").read_text()
    assert ("ssm:GetParameters" in text) == ("resolve:ssm:" in text)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_no_secret_is_named_as_a_raycluster(overlay):
    """KubeRay would look for the cluster's token in it."""
    pattern = r"secret(?:Key)?Ref:\n(?: +key: .*\n)? +name: (.*)|secretName: (.*)"
    secret_names = {"".join(groups) for groups in re.findall(pattern, build_manifests(overlay))}
    (cluster,) = list_resources(overlay, "RayCluster")
    assert "artauth" in secret_names
    assert cluster["metadata"]["name"] not in secret_names


@pytest.mark.parametrize(
    "operator_name", ["kuberay-operator", "kuberay"], ids=["helm", "kustomize"]
)
def test_network_policy_admits_operator_to_dashboard(operator_name):
    labels = {
        "app.kubernetes.io/name": operator_name,
        "app.kubernetes.io/component": "kuberay-operator",
    }
    rules = [
        rule
        for policy in list_resources("cpu", "NetworkPolicy")
        for rule in policy["spec"]["ingress"]
    ]
    (peers,) = (rule["from"] for rule in rules if {"port": 8265} in rule.get("ports", []))
    assert any(peer["podSelector"]["matchLabels"].items() <= labels.items() for peer in peers)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_ray_pod_mounts_the_signing_key(overlay):
    """A pod without it would sign with a key of its own, which nobody trusts."""
    settings = {
        item["metadata"]["name"]: item["data"] for item in list_resources(overlay, "ConfigMap")
    }
    key_directory = str(Path(settings["artauth"]["ARTAUTH_SIGNING_KEY"]).parent)
    cluster = list_resources(overlay, "RayService")[0]["spec"]["rayClusterConfig"]
    for group in cluster["headGroupSpec"], *cluster["workerGroupSpecs"]:
        pod = group["template"]["spec"]
        mounts = {
            mount["mountPath"]: mount["name"] for mount in pod["containers"][0]["volumeMounts"]
        }
        assert mounts[key_directory] in {volume["name"] for volume in pod["volumes"]}


def test_milvus_etcd_config_is_mounted_and_enables_compaction():
    pod = list_resources("cpu", "StatefulSet")[0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    environment = {variable["name"]: variable.get("value") for variable in container["env"]}
    path = Path(environment["ETCD_CONFIG_PATH"])
    volume_names = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    config_map_names = {volume["name"]: volume["configMap"]["name"] for volume in pod["volumes"]}
    config_maps = {
        resource["metadata"]["name"]: resource["data"]
        for resource in list_resources("cpu", "ConfigMap")
    }
    config = yaml.safe_load(
        config_maps[config_map_names[volume_names[str(path.parent)]]][path.name]
    )
    assert config["auto-compaction-mode"] == "revision"
    assert config["auto-compaction-retention"].isdecimal()  # etcd rejects a YAML index here.
    assert config["quota-backend-bytes"] > 2**31


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "field"),
    [("RayCluster", None), ("RayJob", "rayClusterSpec"), ("RayService", "rayClusterConfig")],
)
def test_manifests_match_kuberay_schemas_and_set_auth_and_deadlines(data_directory, kind, field):
    text = (data_directory / "kuberay-1.7.0" / f"ray.io_{kind.lower()}s.yaml").read_text()
    api_versions = yaml.load(text, yaml.CSafeLoader)["spec"]["versions"]
    (v1,) = (api_version for api_version in api_versions if api_version["name"] == "v1")
    validator = jsonschema.Draft4Validator(
        forbid_unknown_fields(v1["schema"]["openAPIV3Schema"]["properties"]["spec"])
    )
    specs = [
        (overlay, resource["spec"])
        for overlay in OVERLAYS
        for resource in list_resources(overlay, kind)
    ]
    assert {overlay for overlay, _ in specs} == set(OVERLAYS)
    assert not validator.is_valid(specs[0][1] | {"unknownField": 1})
    for overlay, spec in specs:
        validator.validate(spec)
        cluster = spec[field] if field else spec
        assert (cluster["authOptions"]["mode"], cluster["rayVersion"]) == ("token", version("ray"))
        limits = [
            group["template"]["spec"]["containers"][0]["resources"]["limits"]
            for group in cluster["workerGroupSpecs"]
        ]
        assert any("nvidia.com/gpu" in limit for limit in limits) == (overlay == "gpu")
        if kind == "RayJob":
            assert all(map(spec.get, ["shutdownAfterJobFinishes", "activeDeadlineSeconds"]))


@pytest.mark.slow
def test_api_server_accepts_manifests(data_directory, tmp_path):
    client_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    port = find_free_port()
    key, tokens = tmp_path / "key.pem", tmp_path / "tokens.csv"
    subprocess.run([require_executable("openssl"), "genrsa", "-out", key], check=True)
    tokens.write_text("test-token,admin,1,system:masters\n")
    commands = [
        [
            require_executable("etcd"), f"--data-dir={tmp_path}/etcd",
            f"--listen-peer-urls={peer_url}",
            f"--listen-client-urls={client_url}", f"--advertise-client-urls={client_url}",
        ],
        [
            require_executable("kube-apiserver"), f"--etcd-servers={client_url}",
            f"--cert-dir={tmp_path}", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
            f"--secure-port={port}", "--endpoint-reconciler-type=none",
            f"--token-auth-file={tokens}", f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}", "--service-account-issuer=artauth",
        ],
    ]  # fmt: skip

    options = [
        f"--server=https://127.0.0.1:{port}",
        "--token=test-token",
        "--kubeconfig=/dev/null",
        f"--certificate-authority={tmp_path}/apiserver.crt",
        f"--cache-dir={tmp_path}/cache",
    ]

    def run_kubectl(*arguments, stdin_text=None):
        """Return the standard error, which is empty on success."""
        command = [require_executable("kubectl"), *options, *arguments]
        return subprocess.run(command, input=stdin_text, capture_output=True, text=True).stderr

    etcd, api_server = (run_process(*command, stderr=subprocess.DEVNULL) for command in commands)
    with etcd, api_server:
        wait_until(lambda: not run_kubectl("get", "namespace", "default"))
        assert not run_kubectl("create", "-f", data_directory / "kuberay-1.7.0")
        wait_until(lambda: not run_kubectl("get", "rayclusters,rayjobs,rayservices", "-o", "name"))
        (example,) = (
            text for _, text in read_code_blocks("docs/operations.md") if "kubectl" in text
        )
        script = f'kubectl() {{ command kubectl {shlex.join(options)} "$@"; }}\n{example}'
        subprocess.run(["bash", "-e", "-c", script], cwd=ROOT, check=True)
        assert not run_kubectl(
            "-n", "artauth", "get", "rayservice/artauth-api", "rayjob/train-artists"
        )
        apply = "apply", "--dry-run=server", "--validate=strict", "-f", "-"
        assert [
            run_kubectl(*apply, stdin_text=build_manifests(overlay)) for overlay in OVERLAYS
        ] == ["", ""]
        assert "unknown field" in run_kubectl(
            *apply, stdin_text=build_manifests("cpu").replace("maxRep", "mostRep")
        )


@pytest.fixture(scope="module")
def job_cluster(tmp_path_factory):
    with RayCluster(tmp_path_factory.mktemp("head"), takes_jobs=True) as cluster:
        yield cluster


@pytest.mark.slow
def test_wheel_job_is_submitted_with_token(
    job_cluster, bucket, upload_directory, synthetic_directory, tmp_path
):
    def run_client(*command, **env_overrides):
        env = job_cluster.env | {"RAY_ADDRESS": job_cluster.dashboard} | env_overrides
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    upload_directory(synthetic_directory, "paintings")
    submit = sys.executable, ROOT / "jobs" / "submit.py", "--bucket", bucket, "--wheel", wheel
    succeeded = run_client(*submit, "tile", "--", "--size", "96")
    assert (succeeded.returncode, "Report: " in succeeded.stdout) == (0, True), succeeded
    record = json.loads(StoragePath.from_uri(f"{bucket}/artauth/tiles/run.json").read())
    assert (record["complete"], record["computed"]) == (True, 14)
    failed = run_client(*submit, "cracks")
    assert (failed.returncode, "close-ups does not exist" in failed.stdout) == (2, True)

    doctor = BIN / "ray", "job", "submit", "--", BIN / "artauth", "doctor", "--storage", bucket
    assert run_client(*doctor).stdout.count("ok  ") == 6
    assert run_client(*doctor, RAY_AUTH_TOKEN="wrong").returncode
    for invalid_env in (
        {"RAY_AUTH_TOKEN": "wrong"},
        {"RAY_ADDRESS": f"http://127.0.0.1:{find_free_port()}"},
    ):
        rejected = run_client(*submit, "tile", **invalid_env)
        assert (rejected.returncode, "Traceback" in rejected.stderr) == (2, False), rejected


@pytest.mark.slow
def test_rayservice_config_enrols_during_batch_fingerprinting(
    job_cluster, bucket, upload_directory, artist_model, three_artist_dataset, run_cli, tmp_path
):
    upload_directory(artist_model, "artauth/models/artists-1")
    (batch_directory := tmp_path / "batch").mkdir()
    for index in range(24):
        directory = batch_directory if index < 16 else tmp_path
        surface = surfaces.generate_cracked_surface(index, 300, 300)
        Image.fromarray(surface).save(directory / f"{index}.png")
        Image.fromarray(camera.simulate_second_photo(surface, 0, side=260)).save(
            tmp_path / f"{index}.jpg"
        )

    config = yaml.safe_load(list_resources("cpu", "RayService")[0]["spec"]["serveConfigV2"])
    port = find_free_port()
    (application,) = config["applications"]
    cracks = application["args"]["craquelure"]
    for deployment in application["args"]["artists"], cracks, cracks["index"]:
        deployment["cpus"] = 0  # To fit two cores.
    application["args"]["gateways"] = 1
    application["runtime_env"] = {"env_vars": {"ARTAUTH_BUCKET": bucket, "ARTAUTH_API_KEY": "k"}}
    config |= {"http_options": {"host": "127.0.0.1", "port": port}, "proxy_location": "HeadOnly"}
    with (
        run_milvus_server(tmp_path / "milvus") as cracks["milvus"],
        ThreadPoolExecutor(1) as pool,
    ):
        (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
        with ServiceProcess(
            [BIN / "serve", "run", tmp_path / "serve.yaml"], job_cluster.env, "k", port
        ) as service:
            registry = "--registry", f"{bucket}/artauth/registry", "--milvus", cracks["milvus"]
            batch = pool.submit(run_cli, "fingerprint", batch_directory, *registry)
            wait_until(
                lambda: batch.done() or StoragePath.from_uri(f"{registry[1]}/run.json").exists()
            )
            for index in range(16, 24):
                service.client.enrol(f"{index}.png", tmp_path / f"{index}.png")
            batch.result()
            work_ids = [service.client.identify(tmp_path / f"{n}.jpg").work for n in range(24)]
            assert work_ids == [f"{index}.png" for index in range(24)]
            painting = next(three_artist_dataset.glob("*/0.jpg"))
            assert service.client.attribute(painting).candidates[0].artist == painting.parent.name
