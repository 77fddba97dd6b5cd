"""The distribution: its metadata, its dependencies and the wheel's contents."""

import ast
import inspect
import platform
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import onnxruntime
import pytest
import torch
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import artauth
from tests.support import require_executable

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RUNTIME_REQUIREMENTS = [*map(Requirement, PROJECT["dependencies"])]
EXTRA_REQUIREMENTS = [
    Requirement(line) for lines in PROJECT["optional-dependencies"].values() for line in lines
]
PUBLIC_NAMES = [
    "ArtistPredictor", "Client", "Collection", "CrackModel", "CrackPredictor", "CrackVerifier",
    "Identification", "ImageRecord", "InputError", "InputImage", "RunOptions", "RunRecord",
    "ServiceError", "TilePredictor", "TooLargeError", "UnreadableImageError", "Verification",
    "attribute_images", "authenticate_images",
    "compare_collection", "compare_images", "download_wikiart", "evaluate_artists",
    "fingerprint_images", "identify_images", "map_cracks", "map_images", "open_collection",
    "open_record_store", "open_registry", "read_image", "reindex_registry", "run_diagnostics",
    "serve", "survey_collection", "tile_images", "train_artists", "train_cracks", "train_tiles",
    "verify_images", "verify_work",
    "iterate_inventory", "render_condition_report", "render_shipment_report", "verify_shipment",
    "write_inventory",
]  # fmt: skip


def find_imported_packages(directory: Path) -> set[str]:
    """Return the third-party top-level packages imported anywhere under `directory`."""
    modules = set()
    for file in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules}
    return packages - sys.stdlib_module_names - {"artauth", "benchmarks", "tests"}


@pytest.fixture(scope="module")
def distributions_by_package():
    return metadata.packages_distributions()


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["artauth", "jobs", "benchmarks", "tests"])
def test_imported_packages_are_declared(directory, distributions_by_package):
    requirements = (
        RUNTIME_REQUIREMENTS
        if directory in {"artauth", "jobs"}
        else RUNTIME_REQUIREMENTS + EXTRA_REQUIREMENTS
    )
    declared = {canonicalize_name(requirement.name) for requirement in requirements}
    imported = find_imported_packages(ROOT / directory)
    undeclared = {
        package
        for package in imported
        # A package that is not installed on this platform is looked up by its own name.
        if declared.isdisjoint(
            map(canonicalize_name, distributions_by_package.get(package, [package]))
        )
    }
    assert imported
    assert not undeclared


def test_constraints_pin_every_requirement_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(name): pin for name, pin in (line.split("==") for line in lines)}
    pins["onnxruntime"] = pins["onnxruntime-gpu"]  # The file is written on Linux x86-64.
    for requirement in RUNTIME_REQUIREMENTS + EXTRA_REQUIREMENTS:
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement


@pytest.mark.slow
def test_installed_packages_support_this_python():
    """uv ignores an upper bound on the Python version, so it can install what pip rejects."""
    for distribution in metadata.distributions():
        supported = SpecifierSet(distribution.metadata.get("Requires-Python", ""))
        assert platform.python_version() in supported, distribution.name


def test_python_version_is_the_same_in_every_file():
    version = (ROOT / ".python-version").read_text().strip()
    minor_versions = [f"3.{minor}" for minor in range(8, 30)]
    assert [*SpecifierSet(PROJECT["requires-python"]).filter(minor_versions)] == [version]
    assert f"FROM python:{version}-" in (ROOT / "cluster" / "Dockerfile").read_text()
    assert f"Python {version}" in (ROOT / "README.md").read_text()


def test_cuda_provider_finds_its_libraries_in_installed_wheels():
    package_directory = Path(onnxruntime.__file__).parent
    provider = package_directory / "capi" / "libonnxruntime_providers_cuda.so"
    if not provider.exists():
        pytest.skip("onnxruntime-gpu is not installed on this platform")
    assert onnxruntime.cuda_version.partition(".")[0] == torch.version.cuda.partition(".")[0]
    headers = subprocess.check_output([require_executable("objdump"), "-p", provider], text=True)
    linked = {line.split()[1] for line in headers.splitlines() if line.startswith("  NEEDED")}
    required = {name for name in linked if name.startswith("libcu")} - {"libcuda.so.1"}  # Driver.
    installed = {file.name for file in package_directory.parent.glob("nvidia/*/lib/*")}
    assert required
    assert required <= installed


@pytest.mark.slow
def test_wheel_contains_every_file_and_imports_outside_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert Path(wheel).name.startswith(f"artauth-{artauth.__version__}-")
    sources = {
        file.relative_to(ROOT).as_posix()
        for file in (ROOT / "artauth").rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("artauth/")} == sources
        archive.extractall(tmp_path)
    code = "import artauth; artauth.CrackModel.open(); print(artauth.__file__)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert Path(output.strip()).samefile(tmp_path / "artauth" / "__init__.py")


@pytest.mark.slow
def test_every_public_name_loads_and_has_a_docstring():
    names = {name for name in dir(artauth) if not name.startswith("_")}
    assert names.issuperset(PUBLIC_NAMES)
    for name in names:
        # A dataclass generates `__doc__`, so the docstring is read from the source.
        (definition,) = ast.parse(inspect.getsource(getattr(artauth, name))).body
        assert ast.get_docstring(definition), name
