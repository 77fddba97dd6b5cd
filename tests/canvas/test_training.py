import cv2
import numpy as np
import pytest
import torch

from artauth.canvas.geometry import compute_iou
from artauth.canvas.masks import find_regions
from artauth.canvas.rectification import crop_to_canvas
from artauth.canvas.simulation.scenes import simulate_photograph
from artauth.canvas.training import fitting
from artauth.canvas.training.networks import SegmentationNetwork
from artauth.canvas.training.sources import list_paintings, read_gallery
from artauth.imaging.formats.memory import open_array


@pytest.mark.parametrize("seed", range(5))
def test_simulated_corners_recover_the_painting(seed):
    rng = np.random.default_rng(seed)
    painting = cv2.resize(rng.integers(0, 256, (12, 16, 3), np.uint8), (160, 120))
    photograph, corners = simulate_photograph(painting, rng)
    recovered = crop_to_canvas(open_array(photograph), corners).read(160, 120)
    assert np.median(cv2.absdiff(recovered, painting)) <= 2


def test_quadrilateral_is_fitted_to_a_mask_and_an_oval_gets_its_box():
    corners = np.array([[10, 14], [60, 8], [66, 52], [6, 60]])
    mask = cv2.fillPoly(np.zeros((160, 160), np.uint8), [corners], 1)
    cv2.ellipse(mask, (110, 110), (30, 40), 0, 0, 360, 1, cv2.FILLED)
    quadrilateral, oval = sorted(find_regions(mask * np.float32(10) - 5), key=lambda r: r.area)
    assert compute_iou(quadrilateral.corners * 160 - 0.5, corners) > 0.95
    assert (
        compute_iou(oval.corners * 160 - 0.5, [[80, 70], [140, 70], [140, 150], [80, 150]]) > 0.95
    )


def test_held_out_paintings_are_not_trained_on(data_directory):
    training, held_out = (set(list_paintings(data_directory, held_out=x)) for x in (False, True))
    assert len(training) == 3 * len(held_out) > 0
    assert training.isdisjoint(held_out)


@pytest.mark.slow
def test_fine_tuning_trains_a_copy_except_its_stem(data_directory):
    pretrained = SegmentationNetwork(pretrained=False)
    tuned = fitting.fine_tune_network(
        pretrained, data_directory, read_gallery(data_directory)[:2], 2
    )
    before, after = pretrained.state_dict(), tuned.state_dict()
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert {"stages", "mask_head", "surround_head"} <= changed
    assert "stem" not in changed
    assert all(tensor.isfinite().all() for tensor in after.values())
