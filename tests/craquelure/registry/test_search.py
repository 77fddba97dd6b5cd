"""Identification across scales and image sizes."""

import numpy as np
import pytest
from pymilvus.client.search_result import Hit

from artauth import fingerprint_images
from artauth.craquelure.filters import apply_blur
from artauth.craquelure.simulation import camera, surfaces
from tests.craquelure.registry.support import get_surface, identify_works

pytestmark = pytest.mark.slow


def test_close_ups_of_a_large_scan_are_identified_at_every_zoom(save_image, registry):
    scan = surfaces.generate_cracked_surface(7, 2000, 2300)
    fingerprint_images(save_image("scan.jpg", scan, quality=92), registry)
    centers_by_zoom = {1 / 3: (1150, 1000), 0.6: (700, 800), 1: (1900, 400), 3: (767, 1333)}
    queries = [
        save_image(
            f"{zoom}.png", camera.simulate_second_photo(scan, 2, side=512, zoom=zoom, center=xy)
        )
        for zoom, xy in centers_by_zoom.items()
    ]
    assert identify_works(queries, registry) == [("match", "scan.jpg")] * 4
    blurred_query = save_image("blurred.png", apply_blur(get_surface(50), 3).astype(np.uint8))
    assert identify_works(blurred_query, registry) == [("inconclusive", None)]


def test_reference_is_identified_off_center_in_a_wider_photograph(save_image, registry):
    surface = surfaces.generate_cracked_surface(8, 1500, 1500)
    references = [
        save_image("detail.png", surface[560:940, 1100:1480]),
        save_image("withdrawn.png", surface),
    ]
    fingerprint_images(references, registry)
    registry.store.set_withdrawn("withdrawn.png", True)
    query = save_image("wider.jpg", camera.simulate_second_photo(surface, 0, side=1500))
    assert identify_works(query, registry) == [("match", "detail.png")]


def test_search_accepts_an_unnamed_primary_key(registry, monkeypatch):
    hit = Hit({"id": "work/image/3", "distance": 7.0, "entity": {}}, pk_name="id")
    monkeypatch.setattr("pymilvus.MilvusClient.search", lambda *_, **__: [[hit]])
    assert registry.search([[]], 1) == [[("work/image", 3, 7.0)]]
