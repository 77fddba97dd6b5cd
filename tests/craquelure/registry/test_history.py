"""Stored checks, reviews, corrections and the purge."""

import errno
import hashlib
import io
import json

import pytest

from artauth import (
    CrackVerifier,
    InputError,
    check_registry,
    fingerprint_images,
    move_reference,
    open_collection,
    open_registry,
    purge_work,
    verify_work,
)
from artauth.craquelure.registry.checks import draft_check, record_check
from artauth.craquelure.registry.purge import purge_files
from artauth.craquelure.simulation import camera
from artauth.io.storage import StoragePath
from tests.craquelure.registry.support import (
    add_work,
    create_empty_store,
    get_surface,
    identify_works,
    read_all_bytes,
)

pytestmark = pytest.mark.slow


def test_check_has_its_checksums_findings_and_pictures(loan, store):
    work = store.read_work("SK-A-1")
    (check,) = work.checks
    assert [check.image_sha256, check.reference_sha256] == [
        hashlib.sha256((loan / name).read_bytes()).hexdigest()
        for name in ("damaged.png", "sky.png")
    ]
    assert check.model_sha256 == store.read_manifest().model
    assert check.verification.area == "sky"
    assert {"before", "after", "marked", "1-marked"} <= store.read_check_pictures(
        "SK-A-1", check
    ).keys()
    condition = work.timeline[-1].condition
    assert condition.new_crack_length_mm == pytest.approx(9.4, rel=0.2)
    assert condition.crack_density == pytest.approx(work.references[0].crack_density, rel=0.3)
    assert (work.title, work.metadata) == ("Harbour", {"Lender": "Musée X"})


def test_check_with_a_known_key_is_stored_once(loan, store):
    (image,) = open_collection(loan / "intact.png").images
    (assessment,) = CrackVerifier(loan / "registry").predict(image, work_id="SK-A-1")
    draft = draft_check(assessment, image, key="retry")
    assert [record_check(store, draft, "Ann").number for _ in range(2)] == [2, 2]
    assert store.read_work("SK-A-1").checks[-1].by == "Ann"


def test_read_only_registry_still_gives_a_verdict(loan, monkeypatch, caplog):
    def deny_write(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(StoragePath, "write", deny_write)
    assert verify_work(loan / "registry", "SK-A-1", loan / "intact.png").verdict == "match"
    assert "the check was not stored" in caplog.text


def test_reviews_appear_in_the_timeline(loan, store, run_main, monkeypatch):
    monkeypatch.setenv("ARTAUTH_USER", "Ann")
    option = "--registry", loan / "registry"
    run_main("registry", "confirm", "SK-A-1", 1, 1, "--note", "seen under a loupe", *option)
    output = run_main("registry", "show", "SK-A-1", *option).stdout
    for expected in "Lender: Musée X", "Area sky", "crack density", "damaged area", "Head: ":
        assert expected in output
    assert "confirmed by Ann: seen under a loupe" in output
    run_main("registry", "reject", "SK-A-1", 1, 1, "--note", "a hair", *option)
    work = store.read_work("SK-A-1")
    assert [review.decision for review in work.checks[0].reviews] == ["confirmed", "rejected"]
    assert work.timeline[2].condition.new_crack_length_mm == 0
    for arguments in (2, 1, "--note", "x"), (1, 9, "--note", "x"), (1, 1, "--note", " "):
        run_main("registry", "confirm", "SK-A-1", *arguments, *option, status=2)
    assert store.read_work("SK-A-1").head == work.head


def test_reviewed_photograph_becomes_a_reference_without_a_second_review(loan, store):
    store.review_findings("SK-A-1", 1, [1], "confirmed", "from the loan")
    result = fingerprint_images(loan / "damaged.png", loan / "registry", work="SK-A-1")
    (reference,) = result.references.values()
    assert (reference.flags, reference.resolved_flags[0].kind) == ([], "damaged")
    assert reference.mm_per_px == pytest.approx(0.1, rel=0.05)
    assert store.read_work("SK-A-1").areas == ["sky", "sea"]


def test_one_reference_is_withdrawn_and_restored(loan, store, run_main):
    arguments = "SK-A-1", "--reference", "sky.png", "--registry", loan / "registry"
    assert "--reason" in run_main("registry", "remove", *arguments, status=2).stderr
    original = store.read_work("SK-A-1").references[0]
    run_main("registry", "remove", *arguments, "--reason", "out of focus")
    assert verify_work(loan / "registry", "SK-A-1", loan / "intact.png").verdict != "match"
    run_main("registry", "restore", *arguments, "--reason", "it is sharp after all")
    assert verify_work(loan / "registry", "SK-A-1", loan / "intact.png").verdict == "match"
    assert store.read_work("SK-A-1").references[0] == original


def test_flag_blocks_a_match_until_it_is_resolved(loan, store, save_image, run_main):
    query = save_image("sea.png", camera.simulate_second_photo(get_surface(1), 5, side=208))
    assert "as SK-B-2 too" in verify_work(loan / "registry", "SK-A-1", query).reason
    arguments = "SK-A-1", "--reference", "misfiled.png", "--registry", loan / "registry"
    run_main("registry", "resolve", *arguments, "--reason", "one panel, two numbers")
    assert verify_work(loan / "registry", "SK-A-1", query).verdict == "match"
    (flag,) = store.read_work("SK-A-1").references[1].resolved_flags
    assert (flag.kind, flag.reason) == ("other-work", "one panel, two numbers")
    run_main("registry", "resolve", *arguments, "--reason", "again", status=2)


def test_moved_reference_keeps_its_dates_and_purge_leaves_no_id(loan, store, save_image):
    original = store.read_work("SK-A-1").get_reference("misfiled.png")
    query = save_image("sea.png", camera.simulate_second_photo(get_surface(1), 5, side=208))
    with open_registry(loan / "registry") as registry:
        moved = move_reference(registry, "SK-A-1", "misfiled.png", "SK-B-2", "not SK-A-1 at all")
        assert (moved.enrolled_at, moved.captured) == (original.enrolled_at, "2021-05-01")
        assert (moved.work, moved.title, moved.flags) == ("SK-B-2", "Dunes", [])
        assert store.read_work("SK-A-1").areas == ["sky"]
        assert verify_work(loan / "registry", "SK-B-2", query).reference == "misfiled.png"
        with pytest.raises(InputError, match="moved from SK-A-1"):
            fingerprint_images(loan / "second.csv", registry)
        heads = [store.read_work(work_id).head for work_id in ("SK-A-1", "SK-B-2")]

        tombstone = purge_work(registry, "SK-A-1", reason="SK-A-1 was returned")
        assert identify_works([loan / "intact.png", query], registry) == [
            ("mismatch", None),
            ("match", "SK-B-2"),
        ]
    assert b"SK-A-1" not in read_all_bytes(loan / "registry")
    assert tombstone.reason == "[purged] was returned"
    assert store.read_work("SK-B-2").metadata["Notes"] == "Pendant of [purged]"
    audit = check_registry(loan / "registry", heads=heads[1:])
    assert (audit.problems, audit.tombstone_count, audit.redacted_record_count) == ([], 1, 2)
    (problem,) = check_registry(loan / "registry", heads=heads[:1]).problems
    assert "was purged on" in problem.detail


@pytest.mark.parametrize(
    ("work_id", "text", "expected"),
    [
        (
            "SK-A-1",
            "SK-A-1, SK-A-10, SK-A-1.2, SK-A-1_b",
            "[purged], SK-A-10, SK-A-1.2, [purged]_b",
        ),
        ("5000", "5000", "5000"),
        ("Portrait", "Portrait", "Portrait"),
        ('"北斎" 36', 'after "北斎" 36', "after [purged]"),
    ],
)
def test_purge_changes_no_text_that_only_resembles_the_id(tmp_path, work_id, text, expected):
    store = create_empty_store(tmp_path)
    add_work(store, work_id)
    add_work(store, "other", title=text, metadata={"value": text})
    purge_files(store, work_id, None, None)
    (work,) = store.read_all_works()
    assert (work.title, work.metadata) == (expected, {"value": expected})


def test_purge_removes_the_id_from_earlier_tombstones(loan, store):
    purge_files(store, "SK-B-2", "a duplicate of SK-A-1", None)
    purge_files(store, "SK-A-1", None, None)
    assert b"SK-A-1" not in read_all_bytes(loan / "registry")
    audit = check_registry(loan / "registry")
    assert (audit.problems, audit.tombstone_count) == ([], 2)


def test_purge_asks_only_on_a_terminal_and_without_yes(loan, store, run_main, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    command = "registry", "remove", "--purge", "--registry", loan / "registry"
    monkeypatch.setattr("sys.stdin", Terminal("n\n"))
    assert "cannot be undone" in run_main(*command, "SK-A-1", status=1).stderr
    assert store.list_works().total == 2
    run_main(*command, "SK-A-1", "--yes")
    monkeypatch.setattr("sys.stdin", io.StringIO())
    run_main(*command, "SK-B-2")
    assert store.list_works().total == 0


def test_works_named_with_dots(loan, run_main):
    option = "--registry", loan / "registry"
    for source, target in ("SK-A-1", "."), (".", ".."):
        arguments = "--reference", "sky.png", "--to", target, "--reason", "renumbered"
        run_main("registry", "move", source, *arguments, *option)
    assert json.loads(run_main("registry", "show", "..", "--json", *option).stdout)["work"] == ".."
    run_main("registry", "remove", ".", "--purge", *option)
    assert verify_work(loan / "registry", "..", loan / "intact.png").verdict == "match"
    assert run_main("registry", "list", *option).stdout.startswith("..: 1 enrolled")
    run_main("registry", "check", *option)
