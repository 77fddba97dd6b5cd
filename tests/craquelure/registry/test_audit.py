"""Evidence of tampering: the files, the hash chain and the signatures."""

import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from artauth import InputError, check_registry, verify_work
from artauth.craquelure.registry.chain import Chain
from artauth.craquelure.registry.signing import format_public_key, load_signing_key
from artauth.craquelure.registry.store import compute_work_key

pytestmark = pytest.mark.slow


@pytest.fixture
def history_path(loan):
    return loan / "registry" / "works" / compute_work_key("SK-A-1") / "history.json"


def list_problems(loan, **options):
    problems = check_registry(loan / "registry", **options).problems
    return "\n".join(f"{problem.work}: {problem.detail}" for problem in problems)


def resign_history(path, key, record_count=None):
    """Replace the history at `path` with a valid chain of its first entries, signed by `key`."""
    chain = Chain()
    for record in Chain.model_validate_json(path.read_bytes()).records[:record_count]:
        chain.append(record.entry, key)
    path.write_text(chain.model_dump_json())


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("2020-03-14", "2010-03-14", "SK-A-1: record 1 (enrolled"),
        ("Musée X", "Musée Z", "SK-A-1: record 1 (enrolled"),
        ('"damage": "found"', '"damage": "none"', "SK-A-1: record 3 (checked"),
        ('"records"', "", "SK-A-1: the history cannot be parsed"),
    ],
)
def test_edited_record_is_named_and_never_signed_over(
    loan, store, history_path, old, new, expected
):
    history_path.write_text(history_path.read_text().replace(old, new))
    assert expected in list_problems(loan)
    with pytest.raises(InputError, match="restore it from a backup"):
        store.set_withdrawn("SK-A-1", True)


@pytest.mark.parametrize(("index", "expected"), [(1, "does not follow"), (2, "was cut short")])
def test_removed_record_is_detected(loan, history_path, index, expected):
    history = json.loads(history_path.read_text())
    del history["records"][index]
    history_path.write_text(json.dumps(history))
    assert expected in list_problems(loan)


def test_recomputed_hashes_do_not_pass_without_the_key(loan, history_path):
    chain = Chain.model_validate_json(history_path.read_bytes())
    record = chain.records[-1]
    record.entry["at"] = "2020-01-01T00:00:00Z"
    record.text_digest = record.compute_text_digest()
    record.hash = record.compute_hash()
    history_path.write_text(chain.model_dump_json())
    assert "record 3 (checked, 2020-01-01T00:00:00Z) has an invalid signature" in list_problems(
        loan
    )


def test_other_signer_must_be_trusted(loan, history_path):
    key = Ed25519PrivateKey.generate()
    resign_history(history_path, key)
    assert f"untrusted key {format_public_key(key)}" in list_problems(loan)
    assert not list_problems(loan, trusted_keys=[format_public_key(key)])


def test_head_reveals_a_rewrite_by_the_key_holder(loan, store, history_path):
    head = store.read_work("SK-A-1").head
    store.set_withdrawn("SK-A-1", True)
    audit = check_registry(loan / "registry", heads=[head])
    assert (audit.problems, audit.heads) == ([], {head: "record 3 of 4 of SK-A-1"})
    resign_history(history_path, load_signing_key(store.directory), 2)
    assert "has 2 records, but had 4" in list_problems(loan)
    shutil.rmtree(loan / "registry" / "listing")
    assert not list_problems(loan)
    assert "rewritten, cut short" in list_problems(loan, heads=[head])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.original", "the original of sky.png was replaced"),
        ("*.print", "the fingerprint of sky.png"),
        ("history.json", "the history is that of another work, SK-B-2"),
    ],
)
def test_file_of_another_work_is_detected(loan, history_path, pattern, expected):
    (source,) = history_path.parent.with_name(compute_work_key("SK-B-2")).glob(pattern)
    for path in history_path.parent.glob(pattern):
        shutil.copy(source, path)
    assert f"SK-A-1: {expected}" in list_problems(loan)


def test_deleted_files_are_detected(loan, history_path):
    shutil.rmtree(history_path.parent / "checks")
    next(loan.glob("registry/models/*/model.onnx")).write_bytes(b"")
    problems = list_problems(loan)
    assert "the photograph of check 1 is missing" in problems
    assert "the picture archive of check 1 is missing" in problems
    assert "model.onnx was replaced" in problems
    shutil.rmtree(history_path.parent)
    assert "SK-A-1: the history was deleted" in list_problems(loan)


def test_history_deleted_with_the_listing_is_detected(loan, history_path):
    history_path.unlink()
    shutil.rmtree(loan / "registry" / "listing")
    assert "the history was deleted" in list_problems(loan)


def test_work_removed_from_the_listing_is_detected(loan, store):
    store.listing.compact(purged_work_id="SK-B-2")
    assert "SK-B-2: it is missing from the list of works" in list_problems(loan)
    shutil.rmtree(loan / "registry" / "listing")
    assert not list_problems(loan)


def test_corrupt_listing_update_is_read_from_the_history(loan, store):
    store.set_withdrawn("SK-B-2", True)
    for path in loan.glob("registry/listing/updates/*"):
        path.write_text(path.read_text().replace("record_count", "record_couns"))
    assert not list_problems(loan)
    assert store.list_works().total == 2


def test_check_command(loan, history_path, run_main, monkeypatch, tmp_path):
    command = "registry", "check", "--registry", loan / "registry"
    assert "Problems: 0. Works: 2. Records: 4" in run_main(*command).stdout
    with monkeypatch.context() as patch:
        patch.setenv("ARTAUTH_SIGNING_KEY", str(tmp_path / "auditor" / "key.pem"))
        assert "any signer was accepted" in run_main(*command).stderr
        assert "untrusted key" in run_main(*command, "--trust", "0" * 64, status=3).stdout
        assert not (tmp_path / "auditor").exists()
    next(history_path.parent.glob("*.original")).write_bytes(b"")
    assert "SK-A-1: the original of" in run_main(*command, status=3).stdout


def test_key_is_private_and_outside_the_registry(loan, store, monkeypatch, tmp_path):
    monkeypatch.setenv("ARTAUTH_SIGNING_KEY", str(key_path := tmp_path / "new" / "key.pem"))
    store.set_withdrawn("SK-B-2", True)
    assert key_path.stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("ARTAUTH_SIGNING_KEY", str(loan / "registry" / "key.pem"))
    with pytest.raises(InputError, match="inside the registry"):
        verify_work(loan / "registry", "SK-A-1", loan / "intact.png")
