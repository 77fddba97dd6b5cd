import pytest
from PIL import Image

import artauth
from artauth import InputError
from artauth.craquelure.simulation import surfaces
from artauth.distributed.ordering import open_ordered_collection
from tests.support import read_csv


@pytest.fixture
def image_directory(tmp_path):
    (directory := tmp_path / "images").mkdir()
    for seed, name in enumerate(["a.png", "b.png", "c.png"]):
        Image.fromarray(surfaces.generate_cracked_surface(seed, 160, 160)).save(directory / name)
    (directory / "empty.png").touch()
    return directory


@pytest.fixture(params=["attribute", "attribute --out", "identify", "map", "cracks"])
def run_job(request, tmp_path):
    """Yield a function that runs one command on its sources, and returns the rows."""
    out = tmp_path / "out"
    if request.param == "identify":
        with artauth.open_registry(out, create=True) as registry:
            yield lambda sources: artauth.identify_images(sources, registry)
    elif request.param == "cracks":
        yield lambda sources: artauth.map_cracks(sources, out).rows
    elif request.param == "map":
        model = request.getfixturevalue("tile_model")
        yield lambda sources: artauth.map_images(model, sources, out).rows
    else:
        model, out = request.getfixturevalue("artist_model"), "--out" in request.param and out
        yield lambda sources: artauth.attribute_images(model, sources, out or None).rows


@pytest.mark.slow
def test_results_match_a_file_list_by_index(run_job, image_directory):
    names = ["c.png", "a.png", "c.png", "b.png"]
    assert [row.image for row in run_job([image_directory / name for name in names])] == names

    paths = [image_directory / name for name in ("c.png", "empty.png", "a.png", "b.png")]
    with pytest.raises(InputError, match=r"1 of the 4 listed files.*empty\.png"):
        run_job(paths)
    rows = run_job(artauth.open_collection(paths))
    assert [row.image for row in rows] == ["a.png", "b.png", "c.png"]


def test_stored_table_stays_sorted_and_order_does_not_affect_reuse(
    artist_model, image_directory, tmp_path
):
    paths, out = [image_directory / "b.png", image_directory / "a.png"], tmp_path / "out"
    artauth.attribute_images(artist_model, paths, out)
    assert [row["image"] for row in read_csv(out / "attributions.csv")] == ["a.png", "b.png"]
    assert artauth.attribute_images(artist_model, paths[::-1], out).record.computed == 0


@pytest.mark.slow
def test_directories_and_catalogs_are_expanded_in_input_order(image_directory, tmp_path):
    (tmp_path / "list.csv").write_text("path\nimages/b.png\n")
    (tmp_path / "no-images").mkdir()
    sources = [
        image_directory / "c.png",
        tmp_path / "no-images",
        image_directory,
        tmp_path / "list.csv",
    ]
    rows = artauth.map_cracks(sources, tmp_path / "out", deterministic=True).rows
    assert [row.image for row in rows] == [f"images/{stem}.png" for stem in "cabcb"]


@pytest.mark.slow
def test_file_that_the_listing_skips_does_not_shift_results(image_directory, tmp_path):
    (image_directory / "raw.dng").touch()
    with pytest.raises(InputError, match=r"raw\.dng"):
        artauth.map_cracks(
            [image_directory / "raw.dng", image_directory / "a.png"], tmp_path / "out"
        )


def test_columns_apply_to_each_catalog_among_the_sources(image_directory, tmp_path):
    (catalog := tmp_path / "list.csv").write_text("Scan,Hand\nimages/b.png,Vermeer\n")
    columns = {"path": "Scan", "artist": "Hand"}
    collection = open_ordered_collection(catalog, columns=columns)
    assert collection.labels == ["Vermeer"]
    with pytest.raises(InputError, match="columns"):
        open_ordered_collection(collection, columns=columns)
    input_ids = open_ordered_collection([catalog, image_directory], columns=columns).input_ids
    assert input_ids == tuple(f"images/{stem}.png" for stem in ["b", "a", "b", "c", "empty"])
