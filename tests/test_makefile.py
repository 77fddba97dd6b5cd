"""How `make install` selects an interpreter, with fake executables on PATH."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()

# Runs `-c` on the real interpreter under another version number, and logs every other call.
FAKE_PYTHON = """#!/bin/sh
[ "$1" = -c ] && exec {executable} -S -c "import sys; sys.version_info = {version_info}; {setup}
$2"
echo "${{0#{root}/}} $*" >> {root}/calls
case "$*" in *venv*--clear*)
  rm -rf .venv && mkdir -p .venv/bin && cp {root}/template .venv/bin/python && : > .venv/pyvenv.cfg
esac
"""


class Checkout:
    """A copy of the Makefile and its inputs, with no Python on PATH until a test adds one."""

    def __init__(self, root: Path) -> None:
        self.root = root
        for name in "Makefile", ".python-version", "pyproject.toml", "constraints.txt":
            shutil.copy(ROOT / name, root)
        (root / "tools").mkdir()
        for name in "cat", "cp", "echo", "make", "mkdir", "rm", "sed", "touch", "tr":
            (root / "tools" / name).symlink_to(shutil.which(name))
        self.add_python("template")

    def add_script(self, path: str, text: str) -> None:
        (script := self.root / path).parent.mkdir(parents=True, exist_ok=True)
        script.write_text(text)
        script.chmod(0o755)

    def add_python(self, path: str, version: str = VERSION, *, has_venv: bool = True) -> None:
        text = FAKE_PYTHON.format(
            executable=sys.executable,
            version_info=tuple(map(int, version.split("."))),
            setup=f"sys.modules.update(pip=sys, ensurepip={'sys' if has_venv else None})",
            root=self.root,
        )
        self.add_script(path, text)

    def run_make(self, *arguments: str) -> tuple[subprocess.CompletedProcess[str], list[str]]:
        """Return make's result, and the calls that the fake executables received."""
        (log := self.root / "calls").write_text("")
        path = ":".join(str(self.root / name) for name in ("shims", "local bin", "tools"))
        result = subprocess.run(
            ["make", *arguments], cwd=self.root, env={"PATH": path}, capture_output=True, text=True
        )
        return result, log.read_text().splitlines()

    def run_install(self, *arguments: str) -> list[str]:
        """Run `make install`, and return the calls that precede the call to pip."""
        result, calls = self.run_make("install", *arguments)
        assert result.returncode == 0, result.stderr
        assert calls[-1].startswith(".venv/bin/python -m pip install")
        return calls[:-1]


@pytest.fixture
def checkout(tmp_path):
    checkout = Checkout(tmp_path)
    checkout.add_python("shims/python3", "3.15")
    checkout.add_script(f"shims/python{VERSION}", "#!/bin/sh\necho 'not found' >&2\nexit 127\n")
    return checkout


@pytest.mark.parametrize("name", [f"python{VERSION}", "python3", "python"])
def test_install_skips_failing_shim_and_other_version(checkout, name):
    checkout.add_python(f"local bin/{name}")
    checkout.add_python("shims/uv")
    assert checkout.run_install() == [f"local bin/{name} -m venv --clear .venv"]
    result, calls = checkout.run_make("install")
    assert (result.returncode, calls) == (0, [])


def test_install_prefers_python_variable(checkout):
    checkout.add_python("local bin/python3")
    checkout.add_python("elsewhere/python")
    calls = checkout.run_install(f"PYTHON={checkout.root}/elsewhere/python")
    assert calls == ["elsewhere/python -m venv --clear .venv"]


def test_install_uses_uv_without_usable_interpreter(checkout):
    checkout.add_python(f"local bin/python{VERSION}", has_venv=False)
    checkout.add_python("local bin/uv")
    assert checkout.run_install() == [f"local bin/uv venv --seed --python {VERSION} --clear .venv"]


@pytest.mark.parametrize("target", ["demo", "test"])
def test_missing_interpreter_is_one_line_and_keeps_venv(checkout, target):
    checkout.add_python(".venv/bin/python", "3.11")
    result, calls = checkout.run_make(target)
    (line,) = (result.stdout + result.stderr).splitlines()
    assert (result.returncode, calls) == (2, [])
    assert f"needs Python {VERSION}" in line
    assert "install uv" in line
    assert (checkout.root / ".venv/bin/python").exists()


@pytest.mark.parametrize("interpreter", ["other version", "removed"])
def test_install_replaces_stale_venv(checkout, interpreter):
    checkout.add_python("local bin/python3")
    calls = checkout.run_install()
    if interpreter == "removed":
        (checkout.root / ".venv/bin/python").unlink()
    else:
        checkout.add_python(".venv/bin/python", "3.11")
    assert checkout.run_install() == calls


def test_install_reuses_valid_venv_without_python_on_path(checkout):
    checkout.add_python(".venv/bin/python")
    (checkout.root / ".venv/pyvenv.cfg").touch()
    assert checkout.run_install() == []
