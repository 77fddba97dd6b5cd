import cv2
import numpy as np
import pytest
from PIL import Image

from artauth import RunOptions, compare_collection, read_image
from artauth.distributed.executor import Executor
from artauth.similarity import duplicates, layouts
from artauth.similarity.differences import Copy, build_groups
from artauth.similarity.sketches import Sketch
from benchmarks import copies
from tests.support import read_csv


def create_sketch(pixels):
    square = cv2.resize(pixels, (224, 224), interpolation=cv2.INTER_AREA)
    return Sketch.from_square(square, *pixels.shape[1::-1]).to_bytes()


def find_duplicate_indices(images):
    sketches = [create_sketch(pixels) for pixels in images]
    return {pair[:2] for pair in duplicates.find_duplicates(sketches, Executor(RunOptions()))}


def save_images(directory, images_by_name):
    directory.mkdir()
    for name, pixels in images_by_name.items():
        Image.fromarray(pixels).save(directory / f"{name}.png", compress_level=1)
    return directory


@pytest.fixture(scope="module")
def paintings(data_directory):
    """The first painting of each of 40 artists."""
    artist_directories = sorted((data_directory / "paintings").iterdir())
    return [read_image(min(directory.iterdir())) for directory in artist_directories]


@pytest.mark.slow
def test_every_kind_of_copy_is_found_among_real_paintings(paintings):
    rng = np.random.default_rng(5)
    kinds = [kind for kind in copies.COPY_KINDS if kind != "tenth"] * 6
    altered = [
        copies.degrade_picture(copies.COPY_KINDS[kind](pixels, rng), rng)
        for pixels, kind in zip(paintings, kinds, strict=False)
    ]
    pairs = find_duplicate_indices(paintings + altered)
    assert pairs <= {(index, 40 + index) for index in range(40)}
    assert len(pairs) >= 38


@pytest.mark.slow
def test_shared_background_or_frame_is_no_evidence(paintings):
    padding = (74, 74), (74, 74), (0, 0)
    on_white = [np.pad(pixels, padding, constant_values=255) for pixels in paintings[:12]]
    framed = [copies.add_frame(pixels, np.random.default_rng(0)) for pixels in paintings[12:24]]
    assert find_duplicate_indices(on_white + framed) == set()


@pytest.mark.slow
def test_slides_with_the_same_outline_on_empty_glass_differ(data_directory):
    is_glass = np.hypot(*(np.indices((400, 400)) - 200)) > 70
    paths = sorted((data_directory / "histology/images").iterdir())[::20]
    slides = [np.where(is_glass[..., None], np.uint8(240), read_image(p, size=400)) for p in paths]
    assert find_duplicate_indices([*slides, np.rot90(slides[0]).copy()]) == {(0, len(slides))}


@pytest.mark.slow
def test_group_names_the_best_copy_and_how_the_others_differ(data_directory, tmp_path):
    original = read_image(data_directory / "field/visitor-pairs/reference/001.jpg")
    height, width = original.shape[:2]
    rng = np.random.default_rng(0)
    images_by_difference = {
        "mirrored": original[:, ::-1],
        "rotated 90°": np.rot90(original, -1),
        "bordered": np.pad(original, ((60, 60), (60, 60), (0, 0)), constant_values=255),
        "framed": copies.add_frame(original, rng),
        "monochrome": copies.convert_to_monochrome(original, rng),
        "cropped": original[height // 10 : -height // 10, width // 10 : -width // 10],
        "detail": original[height // 2 :, : width // 2],
        "50% of the resolution": cv2.resize(original, None, None, 0.5, 0.5, cv2.INTER_AREA),
    }
    directory = save_images(tmp_path / "images", {"original": original, **images_by_difference})
    record = compare_collection(directory, tmp_path / "out", pairs="none")
    best, *others = read_csv(tmp_path / "out/groups.csv")
    assert (record.summary["groups"], best["image"], best["best"]) == (1, "original.png", "True")
    assert {row["image"]: row["difference"].partition(" (")[0] for row in others} == {
        f"{difference}.png": difference for difference in images_by_difference
    }


@pytest.mark.slow
def test_against_reports_only_what_two_collections_share(paintings, tmp_path, run_main):
    test = save_images(tmp_path / "test", {0: paintings[0], 1: paintings[1], 2: paintings[1]})
    training = save_images(
        tmp_path / "training", {0: paintings[2], 1: paintings[0][:, ::-1], 2: paintings[2]}
    )
    run_main("similarity", test, "--against", training, "--out", tmp_path / "out")
    (row,) = read_csv(tmp_path / "out/duplicates.csv")
    assert (row["a"], row["b"], row["difference"]) == ("0.png", "1.png", "mirrored")
    members = {(row["image"], row["against"]) for row in read_csv(tmp_path / "out/groups.csv")}
    assert members == {("0.png", "False"), ("1.png", "True")}


def test_detail_is_not_the_best_copy_even_if_only_another_detail_links_it_to_the_whole():
    pixels = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    sketch = Sketch.from_bytes(create_sketch(pixels))
    pairs = [
        duplicates.Duplicate(0, 1, 1, np.eye(3)),
        duplicates.Duplicate(1, 2, 1, np.diag([0.4, 0.4, 1])),
    ]
    (group,) = build_groups(pairs, dict.fromkeys(range(3), Copy(sketch, 1)))
    assert [member.image_index for member in group] == [2, 0, 1]


def test_layout_search_is_linear_even_if_all_images_are_similar(monkeypatch):
    def count_comparisons(pairs, signatures):
        comparison_counts[-1] += len(pairs)  # Every pair that is compared is close enough.
        return select_nearest(pairs, signatures)

    comparison_counts, select_nearest = [], layouts._select_nearest_neighbors
    monkeypatch.setattr(layouts, "_select_nearest_neighbors", count_comparisons)
    monkeypatch.setattr(layouts, "_MAX_LEAF_SIZE", 32)
    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.uniform(50, 200, (6, 6)), (48, 48))
    for image_count in 128, 512:
        comparison_counts.append(0)
        images = (scene + rng.normal(0, 3, (image_count, *scene.shape))).astype(np.uint8)
        assert image_count <= len(layouts.find_layout_neighbors([*images])) <= 8 * image_count
    assert comparison_counts[1] / comparison_counts[0] == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("shape", [(48, 48), (1, 1), (2, 3000)])
def test_blank_images_are_duplicates_only_if_equal(shape):
    blanks = [np.full((*shape, 3), gray, np.uint8) for gray in (0, 255, 0)]
    assert find_duplicate_indices(blanks) == {(0, 2)}
