"""Flags on conflicting references, and their effect on verdicts."""

import numpy as np
import pytest

from artauth import fingerprint_images, verify_work
from artauth.craquelure.registry import admission
from artauth.craquelure.schemas import Flag
from artauth.craquelure.simulation import camera, surfaces
from tests.craquelure.registry.support import (
    get_painting,
    get_surface,
    identify_works,
    photograph_painting,
)

pytestmark = pytest.mark.slow

ORIGINAL_SEED, REPLICA_SEED = 11, 12


@pytest.fixture
def enrol_image(save_image, registry):
    """A function that enrols one array, and returns its work id and the kinds of its flags."""

    def enrol(name, gray, **options):
        (reference,) = fingerprint_images(
            save_image(name, gray), registry, **options
        ).references.values()
        return reference.work, [flag.kind for flag in reference.flags]

    return enrol


def test_name_collision_and_duplicate_surface_are_flagged(enrol_image, registry, save_query):
    assert enrol_image("a/IMG_0001.png", get_surface(0)) == ("IMG_0001.png", [])
    work_id, flags = enrol_image("b/IMG_0001.png", get_surface(1))
    assert (work_id.partition("~")[0], flags) == ("IMG_0001.png", ["renamed"])
    assert enrol_image("b/IMG_0001.png", get_surface(1))[0] == work_id != "IMG_0001.png"

    duplicate = camera.simulate_second_photo(get_surface(0), 1, side=220)
    assert enrol_image("duplicate.png", duplicate) == ("duplicate.png", ["other-work"])
    assert identify_works(save_query(0), registry) == [("match", "IMG_0001.png")]


def test_replica_is_flagged_and_a_second_area_is_not(
    enrol_image, save_image, registry, registry_directory
):
    assert enrol_image("original.png", get_painting(ORIGINAL_SEED), work="W") == ("W", [])
    assert enrol_image("other-area.png", get_surface(5), work="W") == ("W", [])
    assert enrol_image("replica.png", get_painting(REPLICA_SEED), work="W") == (
        "W",
        ["contradicts"],
    )
    query = save_image("query.png", photograph_painting(REPLICA_SEED))
    assert identify_works(query, registry)[0][0] == "inconclusive"
    assert verify_work(registry_directory, "W", query).verdict != "match"


def test_replica_in_the_same_batch_as_the_original_never_matches(
    save_image, registry_directory, tmp_path
):
    replica = get_painting(REPLICA_SEED)
    save_image("batch/incoming.png", replica)
    save_image("batch/outgoing.png", get_painting(ORIGINAL_SEED))
    save_image("batch/returned.png", camera.simulate_second_photo(replica, 1, side=400))
    fingerprint_images(tmp_path / "batch", registry_directory, work="W")
    query = save_image("query.png", photograph_painting(REPLICA_SEED))
    assert verify_work(registry_directory, "W", query).verdict == "inconclusive"


def test_older_original_overrides_an_unconfirmed_replica(
    enrol_image, save_image, registry, registry_directory, monkeypatch
):
    enrol_image("original.png", get_painting(ORIGINAL_SEED), work="W")

    def flag_as_format_1(selector, selection, reference, actor):
        """Format 1 did this if it could not register the two references."""
        reference.flags.append(Flag(kind="unconfirmed", detail=""))
        return []

    monkeypatch.setattr(admission, "_flag_contradictions", flag_as_format_1)
    enrol_image("replica.png", get_painting(REPLICA_SEED), work="W")
    for seed, expected_verdict in {ORIGINAL_SEED: "match", REPLICA_SEED: "inconclusive"}.items():
        query = save_image(f"{seed}.png", photograph_painting(seed))
        assert verify_work(registry_directory, "W", query).verdict == expected_verdict
        assert identify_works(query, registry) == [(expected_verdict, "W")]


def test_wide_reference_is_checked_where_it_overlaps_the_earlier_one(enrol_image):
    wide = surfaces.generate_cracked_surface(9, 500, 3600)
    detail = camera.simulate_second_photo(wide[:, :500], 0, side=340)
    assert enrol_image("detail.png", detail, work="W") == ("W", [])
    assert enrol_image("wide.png", wide, work="W") == ("W", [])


def test_shared_surface_verifies_only_the_earliest_active_work(
    enrol_image, registry, registry_directory, save_query
):
    query = save_query(0)
    enrol_image("first.png", get_surface(0), work="P")
    registry.store.set_withdrawn("P", True)
    enrol_image("second.png", camera.simulate_second_photo(get_surface(0), 1, side=240), work="Q")
    assert verify_work(registry_directory, "Q", query).verdict == "match"
    registry.store.set_withdrawn("P", False)
    result = verify_work(registry_directory, "Q", query)
    assert result.verdict == "inconclusive"
    assert "enrolled as P too" in result.reason
    assert identify_works(query, registry) == [("match", "P")]

    registry.store.set_withdrawn("P", True)
    enrol_image("third.png", np.rot90(get_surface(0)), work="S")
    assert verify_work(registry_directory, "S", query).verdict == "inconclusive"
    assert identify_works(query, registry) == [("match", "Q")]


def test_default_work_id_does_not_block_an_explicit_one(
    enrol_image, registry_directory, save_query
):
    enrol_image("a.png", get_surface(1))
    enrol_image("a.png", get_surface(1), work="R")
    assert verify_work(registry_directory, "R", save_query(1)).verdict == "match"


def test_shared_surface_within_one_batch_verifies_neither_work(
    enrol_image, save_image, registry, registry_directory, save_query, tmp_path
):
    query = save_query(0)
    save_image("p.png", get_surface(0))
    save_image("q.png", camera.simulate_second_photo(get_surface(0), 1, side=240))
    (tmp_path / "works.csv").write_text("path,work\np.png,P\nq.png,Q\n")
    fingerprint_images(tmp_path / "works.csv", registry)
    for work_id in "PQ":
        assert verify_work(registry_directory, work_id, query).verdict == "inconclusive"
    registry.purge_work("P")
    enrol_image("corrected.png", get_surface(1), work="P")
    assert verify_work(registry_directory, "Q", query).verdict == "match"


def test_corrected_date_resolves_a_contradiction(
    save_image, registry, registry_directory, tmp_path
):
    def enrol_and_verify(seed, captured):
        save_image(f"{seed}.png", get_painting(seed))
        (tmp_path / "works.csv").write_text(f"path,work,captured\n{seed}.png,W,{captured}\n")
        fingerprint_images(tmp_path / "works.csv", registry)
        return [verify_work(registry_directory, "W", query).verdict for query in queries]

    queries = [
        save_image(f"{seed}.jpg", photograph_painting(seed))
        for seed in (ORIGINAL_SEED, REPLICA_SEED)
    ]
    assert enrol_and_verify(ORIGINAL_SEED, "2025-06-01") == ["match", "mismatch"]
    assert enrol_and_verify(REPLICA_SEED, "2024-06-01") == ["inconclusive", "inconclusive"]
    assert enrol_and_verify(REPLICA_SEED, "2026-06-01") == ["match", "inconclusive"]
