"""`--column` and `--encoding`."""

import pytest
from PIL import Image

from artauth.craquelure.simulation import camera, surfaces


def test_every_command_that_reads_a_catalog_has_column_option(commands):
    command_count = 0
    for words, command in commands.items():
        names = {parameter.name for parameter in command.params}
        if names & {"images", "collection"}:
            command_count += 1
            assert "columns" in names, words
    assert command_count >= 13


@pytest.mark.slow
def test_verify_applies_columns_and_encoding_to_its_catalog(run_main, tmp_path):
    catalog_path, query_path = tmp_path / "works.csv", tmp_path / "query.png"
    surface = surfaces.generate_cracked_surface(0, 240, 240)
    Image.fromarray(surface).save(tmp_path / "détail.png")
    Image.fromarray(camera.simulate_second_photo(surface, 5, side=208)).save(query_path)
    catalog_path.write_text("Scan,Across,Notes\ndétail.png,2.4,x\n", encoding="cp1252")
    columns = "--column", "path=Scan", "--column", "width_cm=Across"
    arguments = "verify", catalog_path, query_path, *columns
    assert "--encoding" in run_main(*arguments, status=2).stderr

    result = run_main(*arguments, "--encoding", "cp1252")
    assert "match with détail.png" in result.stdout
    assert "path='Scan', width_cm='Across'" in result.stderr
    assert "maps one): Notes" in result.stderr


@pytest.mark.parametrize(
    ("columns", "message"),
    [(["Maker"], "is not FIELD=HEADER"), (["artist=A", "artist=B"], "two headers")],
)
def test_malformed_column_option_exits_2(run_main, tmp_path, columns, message):
    options = [f"--column={column}" for column in columns]
    result = run_main("similarity", "works.csv", "--out", tmp_path, *options, status=2)
    assert message in result.stderr
