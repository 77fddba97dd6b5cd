"""Run every artauth command and Python snippet of the manual, in order, on synthetic images.

A small backbone replaces the default ones. The service's snippets run in tests/service.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pyvips
from PIL import Image

from artauth.craquelure.simulation import camera, surfaces
from tests.support import parse_command, read_code_blocks

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
PARSE_ONLY_COMMANDS = {"serve", "wikiart", "train cracks", "doctor"}
"""These need a server or take minutes. Each has its own test, so they are only parsed."""

RUNNER_SCRIPT = """
import json, sys
import artauth
from artauth.cli.main import app

examples, backbone = map(json.loads, sys.argv[1:])
for name in "train_artists", "train_tiles", "survey_collection":
    function = getattr(artauth, name)
    setattr(artauth, name, lambda *args, f=function, **options: f(*args, **options | backbone))
for example in examples:
    print("Running", example, file=sys.stderr)
    if isinstance(example, str):
        exec(example, {})
    else:
        expected_status = 4 if example[:2] == ["verify", "returned.csv"] else 0
        assert (app(example, standalone_mode=False) or 0) == expected_status
"""


def iterate_examples(page):
    """Yield each Python snippet of `page` as a string, and each command as a list of words."""
    for language, text in read_code_blocks(page):
        if language == "python" and "artauth.Client" not in text:
            yield text
        for line in text.splitlines() if language == "sh" else ():
            if line.startswith("artauth "):
                words = shlex.split(line, comments=True)[1:]
                if parse_command(words) not in PARSE_ONLY_COMMANDS:
                    yield words


@pytest.fixture
def example_directory(three_artist_dataset, tmp_path):
    """A directory with the input files that the manual names."""
    for name, directory in zip(
        ("Monet", "Rembrandt", "Van Gogh"), sorted(three_artist_dataset.iterdir()), strict=True
    ):
        shutil.copytree(directory, tmp_path / "paintings" / name)
    shutil.copytree(tmp_path / "paintings", tmp_path / "other-paintings")
    image = Image.open(next(three_artist_dataset.glob("*/1.jpg")))
    for name in "a.jpg", "b.jpg", "disputed.jpg", "found-in-attic.jpg":
        image.save(tmp_path / name)
    slide = pyvips.Image.new_from_array(np.tile(np.asarray(image), (5, 5, 1)))
    slide.copy(xres=2000, yres=2000).tiffsave(tmp_path / "slide.svs", tile=True)
    (tmp_path / "outgoing").mkdir()
    surface = surfaces.generate_cracked_surface(0, 400, 400)
    for name in "outgoing/detail.png", "before.jpg":
        Image.fromarray(surface).save(tmp_path / name, quality=95)
    query = camera.simulate_second_photo(surface, 1, side=300)
    for name in "returned.jpg", "after.jpg", "unlabelled.jpg":
        Image.fromarray(query).save(tmp_path / name, quality=95)
    damaged, _ = surfaces.add_crack(surface, (150, 170), (250, 220))
    Image.fromarray(camera.simulate_second_photo(damaged, 1, side=300)).save(tmp_path / "back.png")
    for name, path in ("outgoing.csv", "outgoing/detail.png"), ("returned.csv", "back.png"):
        (tmp_path / name).write_text(f"path,work,area\n{path},L-01,collar\n")
    return tmp_path


def test_inline_commands_parse():
    text = "".join((ROOT / page).read_text() for page in PAGES)
    commands = re.findall(r"`artauth ([^`]* --[^`]*)`", text)
    assert "registry reindex" in {parse_command(shlex.split(command)) for command in commands}


@pytest.mark.slow
def test_examples_run(example_directory, small_backbone):
    examples = [example for page in PAGES for example in iterate_examples(page)]
    assert len(examples) >= 20
    arguments = json.dumps(examples), json.dumps(small_backbone, default=str)
    result = subprocess.run(
        [sys.executable, "-c", RUNNER_SCRIPT, *arguments],
        cwd=example_directory,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
