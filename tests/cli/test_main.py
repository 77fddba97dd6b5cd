"""Output streams, exit statuses and error messages."""

import json
import re

import pytest
from PIL import Image

from artauth.craquelure.simulation import surfaces
from tests.support import read_json


@pytest.mark.slow
def test_standard_output_contains_only_json(run_main, synthetic_directory, tmp_path):
    result = run_main("similarity", synthetic_directory, "--out", tmp_path, "--json", "--size", 32)
    assert json.loads(result.stdout) == read_json(tmp_path / "run.json")
    assert result.stderr.startswith("14 images, 26 pairs: about")


@pytest.mark.slow
def test_results_are_in_input_order_and_skip_unreadable_files(run_main, tmp_path):
    for seed, name in enumerate(["a.png", "b.png"]):
        Image.fromarray(surfaces.generate_cracked_surface(seed, 128, 128)).save(tmp_path / name)
    (tmp_path / "empty.png").touch()
    paths = [tmp_path / name for name in ("b.png", "empty.png", "a.png", "b.png")]
    result = run_main("cracks", *paths, "--out", tmp_path / "out", "--deterministic", "--json")
    image_ids = [json.loads(line)["image"] for line in result.stdout.splitlines()]
    assert image_ids == ["b.png", "a.png", "b.png"]
    assert "Skipped 1 " in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["synthetic-dusk", "--pairs", "within-artist"], "--pairs all"),
        ([".", "--size", "8"], "11 to"),
        (["synthetic-dusk/misattributed.jpg"], "fewer than two"),
    ],
)
def test_invalid_input_exits_2_with_one_line(
    run_main, synthetic_directory, tmp_path, arguments, message
):
    source, *options = arguments
    result = run_main(
        "similarity", synthetic_directory / source, *options, "--out", tmp_path, status=2
    )
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "report --registry r --out a.pdf --milvus http://127.0.0.1:1",
        "fingerprint a.png --registry r --overwrite",
    ],
)
def test_option_without_effect_is_not_defined(run_main, arguments):
    option = re.findall(r"--\w+", arguments)[-1]
    assert f"No such option: {option}" in run_main(*arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "expected_options"),
    [
        ("verify a.png", set()),
        ("verify a.png b.png c.png", set()),
        ("verify a.png b.png --work w", {"--work"}),
        ("verify a.png b.png --registry r", {"--registry"}),
        ("verify a.png b.png --overwrite", {"--overwrite"}),
        ("verify a.png --registry r --work w --model m", {"--model", "--registry"}),
        ("verify a.png --registry r --work w --px-per-cm 0", {"--px-per-cm", "--registry"}),
        ("attribute model a.png --overwrite", {"--overwrite"}),
        ("registry remove w --registry r --milvus http://127.0.0.1:1", {"--milvus"}),
        ("registry list --registry r --quiet --verbose", {"--quiet", "--verbose"}),
    ],
)
def test_error_names_only_options_that_were_passed(run_main, arguments, expected_options):
    (message,) = run_main(*arguments.split(), status=2).stderr.splitlines()
    assert "does not exist" not in message
    assert set(re.findall(r"--[\w-]+", message)) == expected_options


@pytest.mark.parametrize(
    ("passed", "missing"), [("--work", "--registry"), ("--registry", "--work")]
)
def test_verify_names_missing_companion_option(run_main, passed, missing):
    assert (
        f"{passed} requires {missing}" in run_main("verify", "a.png", passed, "x", status=2).stderr
    )
