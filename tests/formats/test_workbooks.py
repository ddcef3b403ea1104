"""Reading Excel and OpenDocument workbooks as people really save them."""

import datetime
import io
import random
import zipfile

import pytest

from curation.formats.readers import workbooks
from curation.formats.readers.base import InputFile, ReadOptions
from curation.formats.readers.registry import read_file
from scenebox import InvalidInput
from tests.support.workbooks import ods_bytes, xls_bytes, xlsx_bytes

both_kinds = pytest.mark.parametrize("write", [xlsx_bytes, ods_bytes])
all_kinds = pytest.mark.parametrize("write", [xlsx_bytes, ods_bytes, xls_bytes])


def count_photos(names):
    return sum(name.endswith(".jpg") for name in names)


def read(data, **options):
    """Return each record's name and fields, and the notes."""
    file = InputFile("t.xlsx", data, options=ReadOptions(**options), count_matches=count_photos)
    return [(record.name, record.metadata()) for record in read_file(file).records], " | ".join(file.notes)


def rewrite(data, change):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)))
    return file.getvalue()


@all_kinds
def test_cells_keep_their_types(write):
    header = ["file", "n", "x", "code", "day", "at", "ok", "typed", "comma"]
    cells = ["a.jpg", 3, 1.234, "0012", datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3, 4), True]
    records, notes = read(write({"Log": [header, [*cells, "13 Jun 2024", "1,5"], [], ["b.jpg", None, 2]]}))
    fields = {"n": 3, "x": 1.234, "code": "0012", "day": "2024-01-02", "at": "2024-01-02T03:04:00", "ok": True}
    assert repr(records) == repr([("a.jpg", fields | {"typed": "2024-06-13", "comma": 1.5}), ("b.jpg", {"x": 2})])
    assert notes == ""


@all_kinds
def test_merged_cells_share_their_value_and_a_merged_title_is_no_header(write):
    rows = [
        [],
        [None, "Drives in June"],
        [None, "shot", "weather", None, "left", "right"],
        [None, "a.jpg", "rain", None, 1, 2],
        [None, "b.jpg", None, None, 3],
        [None, "c.jpg", None, None, 4],
    ]
    assert read(write({"Log": rows}, merged=["B2:F2", "C4:C5", "E5:F5"])) == (
        [
            ("a.jpg", {"weather": "rain", "left": 1, "right": 2}),
            ("b.jpg", {"weather": "rain", "left": 3, "right": 3}),
            ("c.jpg", {"left": 4}),
        ],
        "",
    )


@all_kinds
def test_every_sheet_is_read_or_reported(write):
    sheets = {"About": [["Made in June"]], "Day": [["file", "n"], ["a.jpg", 1]], "Empty": []}
    data = write(sheets | {"Night": [["file", "x"], ["image", "m"], ["b.jpg", 2]]})
    records, notes = read(data)
    assert [record for record in records if ".jpg" in record[0]] == [("a.jpg", {"n": 1}), ("b.jpg", {"x": 2})]
    assert notes.startswith("The sheet 'About' is not read.") and "|" not in notes
    assert read(data, sheet="night", header_row=2) == ([("b.jpg", {"m": 2})], "")
    with pytest.raises(InvalidInput, match="The sheets are: About; Day"):
        read(data, sheet="Dusk")


def test_a_hidden_sheet_is_read_only_on_request():
    data = xlsx_bytes({"New": [["file", "n"], ["a.jpg", 1]], "Old": [["file", "n"], ["a.jpg", 0]]}, hidden=["Old"])
    records, notes = read(data)
    assert records == [("a.jpg", {"n": 1})] and "hidden sheets are not read: Old" in notes
    assert read(data, sheet="Old") == ([("a.jpg", {"n": 0})], "")


@both_kinds
def test_a_formula_without_a_result_is_reported(write):
    records, notes = read(write({"Log": [["file", "n"], ["a.jpg", "=1+1"]]}))
    assert records == [("a.jpg", {})] and "Formulas without a saved result" in notes


def test_a_formula_gives_its_saved_result_or_its_error():
    data = xlsx_bytes({"Log": [["file", "n"], ["a.jpg", "=1+1"], ["b.jpg", "#DIV/0!"]]})
    calculated = rewrite(data, lambda part: part.replace(b"<v />", b"<v>2</v>").replace(b"<v></v>", b"<v>2</v>"))
    assert read(calculated) == (
        [("a.jpg", {"n": 2}), ("b.jpg", {"n": "#DIV/0!"})],
        "The sheet 'Log' has errors in place of values: #DIV/0! in row 3.",
    )


def test_workbooks_past_the_limits_are_refused(monkeypatch):
    data = xlsx_bytes({"Log": [["file"], ["a.jpg"]]})
    with pytest.raises(InvalidInput, match="100,000,000 cells"):
        read(rewrite(data, lambda part: part.replace(b'<c r="A2"', b'<c r="XFD1048576"')))
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1_000)
    with pytest.raises(InvalidInput, match="unpack to at most 1,000 bytes"):
        read(data)


@both_kinds
def test_a_damaged_workbook_gives_records_or_a_message(write):
    data, rng = write({"Log": [["file", "n"], ["a.jpg", 1], ["b.jpg"]]}, merged=["B2:B3"]), random.Random(0)
    with pytest.raises(InvalidInput, match="cannot be read"):
        read(data[:-100])

    def damage(part):
        at = rng.randrange(len(part))
        return part[:at] + rng.choice([b"", b"<", b"999999", b'"']) + part[at + 1 :] if rng.random() < 0.3 else part

    for _ in range(60):
        try:
            assert all(isinstance(fields, dict) for _, fields in read(rewrite(data, damage))[0])
        except InvalidInput as error:
            assert str(error)


def test_the_lock_file_of_an_open_workbook_is_no_table():
    assert read_file(InputFile("~$t.xlsx", b"\x05owner")) is None


def test_a_point_in_a_cell_of_text_may_be_for_thousands():
    data = xlsx_bytes({"Log": [["file", "n", "x"], ["a.jpg", "1.400", 2.5]]})
    records, notes = read(data)
    assert records == [("a.jpg", {"n": "1.400", "x": 2.5})] and "for decimals or for thousands" in notes
    assert read(data, column_types={"n": "int"})[0] == [("a.jpg", {"n": 1400, "x": 2.5})]
