"""A small loan: three works of two areas each, and helpers to photograph and print them."""

import csv

import numpy as np
import pypdfium2
from PIL import Image

from artauth.craquelure.simulation import camera, surfaces
from tests.craquelure.registry.support import get_surface

SEEDS = {
    ("A-1", "sky"): 0,
    ("A-1", "hand"): 1,
    ("B-2", "sky"): 2,
    ("B-2", "hand"): 3,
    ("..", "sky"): 4,
}
UNENROLLED_SEED = 9


def save_tinted(path, gray):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray((gray[..., None] * np.array([1, 0.8, 0.55])).astype(np.uint8)).save(path)


def save_photograph(path, seed, *, has_new_crack=False):
    surface = get_surface(seed)
    if has_new_crack:
        surface, _ = surfaces.add_crack(surface, (90, 100), (170, 150))
    save_tinted(path, camera.simulate_second_photo(surface, 5, side=208))


def write_catalog(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path


def read_pages(pdf):
    """Return the text of each page, with each run of white space as one space."""
    document = pypdfium2.PdfDocument(pdf)
    return [" ".join(page.get_textpage().get_text_range().split()) for page in document]
