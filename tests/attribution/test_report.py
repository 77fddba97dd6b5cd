from artauth.attribution.report import ATTRIBUTIONS_FILE, write_attributions_csv
from artauth.attribution.schemas import Attribution, Candidate
from artauth.io.storage import StoragePath
from tests.support import read_csv


def test_notes_are_separated_in_the_table(tmp_path):
    candidates = [Candidate(artist="Monet", probability=0.9)]
    notes = ["the image is monochrome", "no imitations were tested"]
    row = Attribution(image="a.jpg", artist="Monet", candidates=candidates, notes=notes)
    write_attributions_csv(StoragePath.from_uri(tmp_path), [row])
    assert read_csv(tmp_path / ATTRIBUTIONS_FILE)[0]["notes"].split("; ") == notes
