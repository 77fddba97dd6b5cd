import json

import cv2
import numpy as np
import pytest

from artauth import (
    CrackModel,
    InputError,
    fingerprint_images,
    open_registry,
    read_image,
    reindex_registry,
    search_images,
)
from artauth.craquelure.registry.corrections import purge_work
from artauth.craquelure.registry.registry import create_empty_index
from artauth.craquelure.search.predictor import search_photo
from benchmarks import copies
from tests.craquelure.registry.support import get_surface
from tests.support import run_milvus_server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def visitor_directory(data_directory):
    return data_directory / "field" / "visitor-pairs"


@pytest.fixture(scope="module")
def museum(visitor_directory, tmp_path_factory):
    """An open registry of six references, several of them similar landscapes."""
    paths = sorted((visitor_directory / "reference").iterdir())[:48:8]
    with open_registry(tmp_path_factory.mktemp("museum"), create=True) as registry:
        fingerprint_images(paths, registry)
        yield registry, paths


def test_phone_photographs_find_their_reference_and_absent_works_find_none(
    museum, visitor_directory
):
    registry, paths = museum
    enrolled = [path.name for path in paths]
    photographs = sorted((visitor_directory / "phone").iterdir())[:36:4]
    results = search_images(photographs, registry)
    expected = [path.name if path.name in enrolled else None for path in photographs]
    assert [result.work for result in results] == expected
    assert [result.reference for result in results] == expected
    assert all((result.outline is None) == (result.work is None) for result in results)
    assert all(result.candidates[0].confirmed == bool(result.work) for result in results)


def test_outline_locates_a_mirrored_rotated_monochrome_tenth(museum):
    registry, paths = museum
    pixels = read_image(paths[0])
    height, width = (np.array(pixels.shape[:2]) * 0.1**0.5).astype(int)
    left, top = width, height
    detail = cv2.cvtColor(pixels[top : top + height, left : left + width], cv2.COLOR_RGB2GRAY)
    result = search_photo(registry, np.dstack([detail.T] * 3), "detail")
    assert (result.work, result.matches[0].mirrored) == (paths[0].name, True)
    expected = np.array([[0, 0], [0, height], [width, height], [width, 0]]) + np.array([left, top])
    assert np.abs(result.outline - expected).max() < 0.03 * width


def test_each_painting_on_a_wall_is_found(museum):
    registry, paths = museum
    paintings = [read_image(path) for path in paths[:3]]
    wall = copies.photograph_wall(paintings, np.random.default_rng(0))
    matches = search_photo(registry, wall, "wall").matches
    from_left = sorted(matches, key=lambda match: match.location[0][0])
    assert [match.work for match in from_left] == [path.name for path in paths[:3]]


def test_caption_on_the_opposite_side_of_another_painting_confirms_nothing(
    registry, visitor_directory, save_image
):
    paths = sorted((visitor_directory / "reference").iterdir())
    enrolled, absent = (read_image(paths[index], size=320) for index in (1, 13))
    caption = np.full((70, 320, 3), 245, np.uint8)
    for y, text in (28, "National Museum of Art"), (58, "Gift of the Friends"):
        cv2.putText(caption, text, (8, y), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (0, 0, 0), 2)
    fingerprint_images(save_image("plate.png", np.vstack([enrolled, caption])), registry)
    result = search_photo(registry, np.vstack([caption, absent]), "absent")
    assert result.candidates[0].correlation > 0.8
    assert result.work is None
    assert search_photo(registry, np.vstack([caption, enrolled]), "enrolled").work == "plate.png"


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (400, 400)])
def test_blank_photograph_confirms_nothing(museum, shape):
    result = search_photo(museum[0], np.full((*shape, 3), 200, np.uint8), "blank")
    assert (result.work, result.matches, result.inlier_count) == (None, [], 0)


def test_similar_works_are_ranked_by_embedding_and_exclude_withdrawn_ones(
    registry, reference_directory, save_query
):
    assert search_images(save_query(1), registry, similar=2)[0].similar == []
    fingerprint_images(reference_directory, registry)
    model, query = CrackModel.open(), reference_directory / "1.png"
    embeddings = np.array([model.predict_cracks(get_surface(seed)).embedding for seed in range(4)])
    expected = [f"{seed}.png" for seed in np.argsort(-embeddings @ embeddings[1])]
    (result,) = search_images(query, registry, similar=3)
    assert (result.work, [entry.work for entry in result.similar]) == ("1.png", expected[:3])

    registry.store.set_withdrawn("1.png", True)
    (result,) = search_images(query, registry, similar=100)
    assert (result.work, [entry.work for entry in result.similar]) == (None, expected[1:])
    with pytest.raises(InputError, match="similar=101"):
        search_images(query, registry, similar=101)


def test_reindex_adds_search_to_an_older_registry_and_drops_abandoned_collections(
    registry_directory, reference_directory
):
    query = reference_directory / "2.png"
    with open_registry(registry_directory, create=True) as registry:
        registry.milvus.client.drop_collection(f"{registry.manifest.index}_pictures")
        fingerprint_images(reference_directory, registry)
        for path in registry_directory.glob("works/*/*.picture"):
            path.unlink()
        with pytest.raises(InputError, match="run artauth registry reindex"):
            search_images(query, registry)
        create_empty_index(registry.store, registry.milvus, registry.model, on_server=False)
    reindex_registry(registry_directory)
    with open_registry(registry_directory) as registry:
        assert registry.milvus.list_collections() == {registry.manifest.index}
        assert search_images(query, registry)[0].work == "2.png"


def test_server_clients_see_each_others_changes_and_keep_other_registries(
    registry_directory, reference_directory, tmp_path
):
    first, second = reference_directory / "0.png", reference_directory / "1.png"
    with (
        run_milvus_server(tmp_path / "milvus") as uri,
        open_registry(tmp_path / "other", create=True, milvus=uri) as other,
        open_registry(registry_directory, create=True, milvus=uri) as writer,
        open_registry(registry_directory, milvus=uri) as reader,
    ):
        fingerprint_images(first, writer)
        assert search_photo(reader, first, "first").work == "0.png"
        purge_work(writer, "0.png")
        fingerprint_images(second, writer)
        assert search_photo(reader, second, "second").work == "1.png"
        assert len(reader.pictures.get_table().keys) == 1

        create_empty_index(writer.store, writer.milvus, writer.model, on_server=True)
        reindex_registry(registry_directory, milvus=uri)
        expected = {other.manifest.index, writer.store.read_manifest().index}
        assert other.milvus.list_collections() == expected


def test_command_prints_a_row_per_readable_image_on_ray(
    registry_directory, reference_directory, cluster, run_cli
):
    fingerprint_images(reference_directory / "1.png", registry_directory)
    (reference_directory / "0.png").write_text("not an image")
    arguments = "--registry", registry_directory, "--similar", 1
    result = run_cli("search", reference_directory, *arguments, "--json", env=cluster.env)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(row["image"], row["work"], row["similar"][0]["work"]) for row in rows] == [
        ("1.png", "1.png", "1.png"),
        ("2.png", None, "1.png"),
        ("3.png", None, "1.png"),
    ]
    assert "Skipped 0.png" in result.stderr
