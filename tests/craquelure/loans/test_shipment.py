import errno
import json

import pytest

import artauth
from artauth.craquelure.loans import checking
from artauth.craquelure.photo import read_gray_image
from artauth.craquelure.registry.store import open_record_store
from artauth.craquelure.simulation import camera, surfaces
from tests.craquelure.loans.support import (
    UNENROLLED_SEED,
    read_pages,
    save_photograph,
    save_tinted,
    write_catalog,
)
from tests.craquelure.registry.support import get_painting, get_surface
from tests.support import read_csv

pytestmark = pytest.mark.slow


def count_checks(registry):
    return {work.work: len(work.checks) for work in open_record_store(registry).iterate_works()}


@pytest.fixture
def pair_catalog(tmp_path):
    """Intact photographs of both areas of A-1."""
    for seed in 0, 1:
        save_photograph(tmp_path / f"returned/{seed}.png", seed)
    rows = [["0.png", "A-1"], ["1.png", "A-1"]]
    return write_catalog(tmp_path / "returned/returned.csv", "path work", rows)


def test_each_photograph_has_a_row(checked_shipment):
    directory, (shipment, record) = checked_shipment
    assert {
        row.image: (row.outcome, row.verdict, row.work, row.other_work) for row in shipment.rows
    } == {
        "intact.png": ("intact", "match", "A-1", None),
        "damaged.png": ("damaged", "match", "A-1", None),
        "unlabelled.png": ("intact", "match", "B-2", None),
        "swapped.png": ("other-work", "mismatch", "B-2", ".."),
        "stranger.png": ("other-work", "mismatch", None, None),
        "misspelt.png": ("other-work", "mismatch", "Z-9", ".."),
        "blank.png": ("retake", "inconclusive", "..", None),
        "corrupt.png": ("not-checked", "inconclusive", "A-1", None),
        "absent.png": ("not-checked", "inconclusive", None, None),
    }
    assert {(item.work, item.area) for item in shipment.missing_areas} == {
        ("B-2", "hand"),
        ("..", "sky"),
    }
    assert (record.complete, record.skipped, record.summary["other_work"]) == (True, 2, 3)
    assert count_checks(directory / "registry") == {"A-1": 2, "B-2": 2, "..": 1}


def test_stored_check_names_the_other_work(checked_shipment):
    checks = open_record_store(checked_shipment[0] / "registry").read_work("B-2").checks
    (check,) = (check for check in checks if check.verification.image == "swapped.png")
    assert (check.by, check.captured, check.verification.verdict) == (
        "Ana",
        "2027-01-07",
        "mismatch",
    )
    assert check.verification.reason == "it shows the enrolled work .."


def test_table_and_reports_agree(checked_shipment):
    directory, (shipment, _) = checked_shipment
    table = read_csv(directory / "out/shipment.csv")
    expected = [row.outcome for row in shipment.rows] + 2 * ["not-photographed"]
    assert [row["outcome"] for row in table] == expected
    html = (directory / "out/report.html").read_text()
    summary, *check_pages = read_pages(directory / "out/report.pdf")
    for text in html, summary:
        assert all(row.image in text for row in shipment.rows)
        assert "Areas not photographed" in text
        assert str(directory) not in text
    assert len(check_pages) == 5


def test_rerun_stores_no_check_twice(
    checked_shipment, checked_registry, returned_catalog, tmp_path
):
    shipment, record = artauth.verify_shipment(returned_catalog, checked_registry, tmp_path / "out")
    assert shipment.rows == checked_shipment[1].shipment.rows
    assert record.reused == 5
    assert count_checks(checked_registry) == {"A-1": 2, "B-2": 2, "..": 1}


@pytest.mark.parametrize("is_stored", [False, True])
def test_resume_after_storage_failure(registry, pair_catalog, run_main, monkeypatch, is_stored):
    record_check = checking.record_check

    def fail_to_record(*arguments):
        if is_stored:
            record_check(*arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    command = "verify", pair_catalog, "--registry", registry, "--out", registry.parent / "out"
    with monkeypatch.context() as patch:
        patch.setattr(checking, "record_check", fail_to_record)
        assert "run the command again" in run_main(*command, status=1).stderr
    assert count_checks(registry)["A-1"] == is_stored
    assert "no photograph here: .., B-2" in run_main(*command).stderr
    assert count_checks(registry)["A-1"] == 2


def test_exit_status_follows_replaced_photographs(registry, pair_catalog, run_main):
    def run_verify(status):
        options = "--registry", registry, "--out", registry.parent / "out", "--json"
        output = run_main("verify", pair_catalog, *options, status=status).stdout
        return [json.loads(line) for line in output.splitlines()]

    save_photograph(pair_catalog.parent / "1.png", 1, has_new_crack=True)
    rows = run_verify(status=4)
    assert [(row["area"], row["damage"]) for row in rows] == [("sky", "none"), ("hand", "found")]
    save_photograph(pair_catalog.parent / "0.png", 2)
    swapped, damaged = run_verify(status=3)
    assert (swapped["verdict"], swapped["other_work"], swapped["check"]) == ("mismatch", "B-2", 3)
    assert damaged == rows[1]


def test_moved_reference_is_not_identified_from_the_cache(registry, tmp_path):
    save_photograph(tmp_path / "returned/0.png", 0)
    with artauth.open_registry(registry) as opened_registry:
        arguments = tmp_path / "returned", opened_registry, tmp_path / "out"
        assert artauth.verify_shipment(*arguments).shipment.rows[0].work == "A-1"
        opened_registry.store.set_withdrawn("A-1", True, reference="0.png", reason="Misfiled")
        (row,) = artauth.verify_shipment(*arguments).shipment.rows
    assert (row.verdict, row.work) == ("mismatch", None)


def test_photograph_without_cracks_is_identified_by_its_picture(registry, tmp_path):
    painting = get_painting(None)
    save_tinted(tmp_path / "outgoing/overview.png", painting)
    for name in "swapped.png", "unlabelled.png":
        save_tinted(
            tmp_path / "returned" / name, camera.simulate_second_photo(painting, 0, side=340)
        )
    rows = [["swapped.png", "A-1"], ["unlabelled.png", ""]]
    catalog = write_catalog(tmp_path / "returned/returned.csv", "path work", rows)
    with artauth.open_registry(registry) as opened_registry:
        artauth.fingerprint_images(tmp_path / "outgoing", opened_registry, work="C-3")
        shipment, _ = artauth.verify_shipment(catalog, opened_registry, tmp_path / "out")
    assert [(row.work, row.verdict, row.other_work, row.check) for row in shipment.rows] == [
        ("A-1", "mismatch", "C-3", 1),
        ("C-3", "inconclusive", None, 1),
    ]
    assert shipment.rows[1].damage == "none"


def test_swap_and_damage_in_real_craquelure(data_directory, registry, tmp_path):
    """The returned photographs are simulated."""
    close_ups = [
        read_gray_image(data_directory / f"craquelure/large/{name}.jpg")[700:1060, 400:760]
        for name in ("fl187", "ge230")
    ]
    damaged, _ = surfaces.add_crack(close_ups[1], (120, 140), (230, 210))
    for index, (before, after) in enumerate(zip(close_ups, [close_ups[0], damaged], strict=True)):
        save_tinted(tmp_path / f"outgoing/{index}.png", before)
        query = camera.simulate_second_photo(after, 5, side=260)
        save_tinted(tmp_path / f"returned/{index}.png", query)
    rows = [["0.png", "R-0"], ["1.png", "R-1"]]
    outgoing = write_catalog(tmp_path / "outgoing/outgoing.csv", "path work", rows)
    with artauth.open_registry(registry) as opened_registry:
        artauth.fingerprint_images(outgoing, opened_registry)
        arguments = tmp_path / "returned", opened_registry, tmp_path / "out"
        swapped, returned = artauth.verify_shipment(*arguments, work="R-1").shipment.rows
    assert (swapped.verdict, swapped.other_work) == ("mismatch", "R-0")
    assert (returned.verdict, len(returned.new_cracks)) == ("match", 1)


def test_invalid_work_id_affects_only_its_row(registry, pair_catalog, tmp_path):
    save_photograph(pair_catalog.with_name("1.png"), UNENROLLED_SEED)
    write_catalog(pair_catalog, "path work", [["0.png", "A-1"], ["1.png", "A-1\tsee the notes"]])
    shipment, _ = artauth.verify_shipment(pair_catalog, registry, tmp_path / "out")
    assert [row.outcome for row in shipment.rows] == ["intact", "not-checked"]
    assert "not a valid work id" in read_pages(tmp_path / "out" / "report.pdf")[0]


def test_verify_prints_the_change_since_the_first_reference(registry, tmp_path, run_main):
    damaged, _ = surfaces.add_crack(get_surface(0), (90, 100), (170, 150))
    save_tinted(tmp_path / "new.png", damaged)
    artauth.fingerprint_images(tmp_path / "new.png", registry, work="A-1", area="sky")
    save_photograph(tmp_path / "query.png", 0, has_new_crack=True)
    command = "verify", tmp_path / "query.png", "--registry", registry, "--work", "A-1"
    output = run_main(*command, status=4).stdout
    assert "Damage: none since the latest reference" in output
    assert "Since the first reference, 0.png: new cracks 1" in output


def test_matches_need_no_index(registry, pair_catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "artauth.craquelure.loans.pipeline.open_registry", lambda *_, **__: pytest.fail("opened")
    )
    shipment, _ = artauth.verify_shipment(
        pair_catalog.parent, registry, tmp_path / "out", work="A-1"
    )
    assert [row.outcome for row in shipment.rows] == ["intact", "intact"]


def test_shipment_on_ray(registry, pair_catalog, cluster, run_cli, tmp_path):
    options = "--registry", registry, "--out", tmp_path / "out"
    assert run_cli("verify", pair_catalog, *options, env=cluster.env).stdout.count("match") == 2
    assert count_checks(registry)["A-1"] == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), "--out for a shipment"),
        (("--work", "A-1"), "needs --out"),
        (("--work", "Z-9", "--out", "out"), "no work 'Z-9'"),
        (("--out", "out", "--px-per-cm", "9"), "cannot be combined with --registry"),
    ],
)
def test_invalid_usage(enrolled_registry, pair_catalog, run_main, monkeypatch, options, expected):
    monkeypatch.chdir(pair_catalog.parent)
    result = run_main("verify", pair_catalog, "--registry", enrolled_registry, *options, status=2)
    assert expected in result.stderr
    assert not (pair_catalog.parent / "out").exists()
