"""Reading CSV, JSON and Parquet tables as people really save them, and typing their cells."""

import datetime
import decimal
import io
import json
import math

import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.formats.readers import delimited
from curation.formats.readers.base import ReadOptions
from curation.formats.readers.tables import read_table
from scenebox import InvalidInput

CLEAN = 'file,place,speed,note\na.jpg,Köln,1.5,"one, two"\nb.jpg,Paris,30,"line\nbreak"\n'
ROWS = [
    {"file": "a.jpg", "place": "Köln", "speed": 1.5, "note": "one, two"},
    {"file": "b.jpg", "place": "Paris", "speed": 30, "note": "line\nbreak"},
]
EUROPEAN = 'file;place;speed;note\na.jpg;Köln;1,5;one, two\nb.jpg;Paris;30;"line\nbreak"\n'


def read_rows(data, name="t.csv", notes=None, **options):
    data = data.encode() if isinstance(data, str) else data
    table = read_table(name, data, [] if notes is None else notes, ReadOptions(**options))
    return [table.rows[number] for number in range(len(table.rows))]


def read_column(*cells, delimiter="\t", notes=None, **options):
    text = f"file{delimiter}x\n" + "".join(f"{n}.jpg{delimiter}{cell}\n" for n, cell in enumerate(cells))
    return [row.get("x") for row in read_rows(text, notes=notes, **options)]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        EUROPEAN,
        "sep=;\r\n" + EUROPEAN,
        EUROPEAN.replace(";", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        ("\ufeff" + EUROPEAN + "\n").replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Drive log, June\n\n" + EUROPEAN,
        "Frames of drive.mp4\nReport,Q1,final,draft\n" + CLEAN,
        CLEAN.replace('two"', 'two" '),
        "Drive log;;;\nExported:;2024-06-01;;\n;;;\n" + EUROPEAN.replace("\nb.jpg", "\n;;;\n\nb.jpg"),
        CLEAN.replace("file,place,speed,note", " FILE , PLACE,SPEED,NOTE"),
        CLEAN.replace("\nb.jpg", "\nfile,place,speed,note\nb.jpg").replace('"\n', '",,\n'),
        ',file,place,speed,note\n0,a.jpg,Köln,1.5,"one, two"\n1,b.jpg,Paris,30,"line\nbreak"',
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(data):
    assert read_rows(data) == ROWS


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('file,note\na.jpg,"open\nb.jpg,x', "line 2 has a quote"),
        ("a.jpg,rain\nb.jpg,sun", "no header"),
        ("\n\n", "empty"),
        (",".join(f"c{n}" for n in range(10_001)), "10,000 columns"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_rows(data)


def test_the_header_is_not_confused_with_the_rows_below_it():
    assert read_rows("file,speed\nname,km/h\nIMG_1.HEIC,1\na.jpg,3")[-1] == {"file": "a.jpg", "speed": 3}
    assert read_rows(",w\na.jpg,1") == [{"column_1": "a.jpg", "w": 1}]


def test_points_in_a_file_with_semicolons_may_mark_thousands():
    assert read_column("1.234", "25.000", delimiter=";") == ["1.234", "25.000"]
    assert read_column("1.234", "25.5", delimiter=";") == [1.234, 25.5]


def test_an_encoding_can_be_named():
    assert read_rows("file,city\na.jpg,Москва".encode("cp1251"), encoding="cp1251")[0]["city"] == "Москва"


@pytest.mark.parametrize(
    "cells",
    [
        ["0012345", "12345"],
        ["20240624_120000", "1"],
        ["12e345", "1e5"],
        ["+4930123", "5"],
        ["1.1", "1.10"],
        ["0.12345678901234567890123"],
        ["1,234", "2,500"],
        ["1.5", "2,5"],
        ["NA", "DE"],
        ["true", "1"],
        ["١٢٣"],
    ],
)
def test_text_that_typing_would_damage_stays_text(cells):
    assert read_column(*cells) == cells


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["9007199254740993", "0.5"], [9007199254740993, 0.5]),
        (["3", "", "NA"], [3, None, "NA"]),
        (["TRUE", "false"], [True, False]),
        (["1.234,5", "1.000", "−2"], [1234.5, 1000, -2]),
        (["1,234.5", "1,000"], [1234.5, 1000]),
        (["1.000000000000000056e-01", "1e-05"], [0.1, 1e-05]),
        (['="0012"'], ["0012"]),
        (["5%", "12.5 %", "-7%", "NA"], [0.05, 0.125, -0.07, "NA"]),
        (["１２３４．５", "３０"], [1234.5, 30]),
        (["1,5%", "100%"], [0.015, 1.0]),
    ],
)
def test_cells_get_their_types(cells, values):
    assert repr(read_column(*cells)) == repr(values)


def test_doubtful_columns_and_ragged_rows_are_reported():
    notes = []
    read_column("1,234", notes=notes)
    read_column("1", "2", "3O", notes=notes)
    assert len(read_rows("file,x,x\na.jpg,1,2\nb.jpg,1,5,2", notes=notes)[0]) == 3
    expected = ["decimals or for thousands", "'3O' is not a number", "Two columns", "Line 3 has 4 cells"]
    assert all(words in note for words, note in zip(expected, notes, strict=True))
    assert math.isnan(read_column("1.5", "NaN")[1])


@given(st.lists(st.text("0123456789.,-e_", min_size=1, max_size=6), min_size=1, max_size=6), st.randoms())
def test_the_order_of_rows_changes_no_value(cells, rng):
    shuffled = rng.sample(cells, len(cells))
    assert repr(sorted(zip(cells, read_column(*cells), strict=True))) == repr(
        sorted(zip(shuffled, read_column(*shuffled), strict=True))
    )


@given(st.binary(max_size=60) | st.text('a.jpg,;"\n\t{}[]:1\0', max_size=40), st.sampled_from(["csv", "json", "jsonl"]))
def test_any_bytes_give_a_table_or_a_message(data, suffix):
    try:
        assert all(isinstance(row, dict) for row in read_rows(data, f"t.{suffix}"))
    except InvalidInput as error:
        assert str(error)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.json", json.dumps(ROWS, indent=1)),
        ("t.json", json.dumps({"version": 2, "images": ROWS})),
        ("t.json", json.dumps({key: {str(n): row[key] for n, row in enumerate(ROWS)} for key in ROWS[0]})),
        ("t.json", "\n".join(map(json.dumps, ROWS))),
        ("t.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
    ],
)
def test_json_is_read_in_each_of_its_usual_shapes(name, text):
    assert read_rows(text, name) == ROWS


def test_parquet_types_become_json_without_loss():
    columns = {
        "big": [2**62 + 1],
        "price": [decimal.Decimal("0.1234567890123456789012")],
        "day": [datetime.date(2024, 6, 1)],
        "time": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns", "Europe/Paris")),
        "camera": [{"lens": ["wide"]}],
        "raw": [b"\0"],
        "image": [{"bytes": b"", "path": "a.jpg"}],
        "waits": pa.array([[1_500_000_001]], pa.list_(pa.duration("ns"))),
        "small": pa.array([0.1], pa.float32()),
    }
    parquet.write_table(pa.table(columns), file := io.BytesIO())
    assert read_rows(file.getvalue(), "t.parquet", notes := []) == [
        {
            "big": 2**62 + 1,
            "price": "0.1234567890123456789012",
            "day": "2024-06-01",
            "time": "2023-11-14T22:13:20.123456789Z",
            "camera": {"lens": ["wide"]},
            "image.path": "a.jpg",
            "waits": [1.500000001],
            "small": 0.1,
        }
    ]
    assert "'raw' is left out" in notes[0]


@pytest.mark.parametrize(
    ("value", "spellings"),
    [
        (
            "2024-06-13",
            "13 Jun 2024|13-Jun-24|13JUN2024|13th of June 2024|June 13, 2024|Thursday, Jun. 13th 2024|2024-Jun-13|"
            "2024/6/13|2024.06.13|2024-6-13|13.06.2024|13. 6. 2024|13-06-2024|6/13/2024|6/13/24|2024年6月13日",
        ),
        ("2024-01-01", "1/1/2024"),
        ("2024-06-13T14:30:00", "6/13/2024 2:30 PM|13.06.2024, 14:30|2024:06:13 14:30:00|Thu Jun 13 14:30:00 2024"),
        ("2024-06-13T00:05:00", "June 13, 2024 at 12:05\u202fam"),
        ("2024-06-13T14:30:00.25+02:00", "2024/06/13 14:30:00.25 +0200"),
        ("2024-06-13T14:30:00Z", "Thu, 13 Jun 2024 14:30:00 GMT|2024-06-13 14:30:00 UTC"),
        ("2024-06-13 14:30", "2024-06-13 14:30"),
    ],
)
def test_dates_in_their_usual_spellings_become_iso(value, spellings):
    notes = []
    for spelling in spellings.split("|"):
        assert read_column(spelling, "n/a", notes=notes) == [value, "n/a"]
    assert notes == []


def test_day_and_month_are_told_by_the_column_or_by_the_user():
    assert read_column("01/02/2024", "13/02/2024") == ["2024-02-01", "2024-02-13"]
    assert read_column("01/02/2024", "02/13/2024") == ["2024-01-02", "2024-02-13"]
    for order, value in {"dmy": "2003-02-01", "mdy": "2003-01-02", "ymd": "2001-02-03"}.items():
        assert read_column("01/02/03", date_order=order) == read_column("01.02.03", date_order=order) == [value]


@pytest.mark.parametrize(
    ("cells", "options", "words"),
    [
        (["01/02/2024", "3/3/2024"], {}, "'01/02/2024', which is the day"),
        (["13/06/24"], {}, "date_order"),
        (["01.02.24"], {}, "date_order"),
        (["01/02/2024", "13/02/2024"], {"date_order": "mdy"}, "'13/02/2024' is not a date in the order mdy"),
        (["30 Feb 2024", "1 Mar 2024"], {}, "'30 Feb 2024' is not a date"),
        (["13. Juni 2024"], {}, "is not a date"),
        (["1 Mar 2024", "2 Mar 2024", "soon"], {}, "'soon' is not a date"),
        (["5%", "7"], {}, "mixes percentages and plain numbers"),
        (["1.2.10", "3.11.12"], {}, None),
        (["2024-cam-01", "drive-02-2024"], {}, None),
    ],
)
def test_doubtful_dates_and_percentages_stay_text(cells, options, words):
    assert read_column(*cells, notes=(notes := []), **options) == cells
    assert [words in note for note in notes] == ([True] if words else [])


@pytest.mark.parametrize(
    ("type_", "values"),
    [
        ("number", {"1.5": 1.5, "fast": None, "0012": 12, "1e3": 1000.0, "5%": 0.05, "1.10": 1.1, "1e999": None}),
        ("int", {"3": 3, "2.250": None, "1.5": None, "4.0": 4}),
        ("text", {"3": "3", "1.50": "1.50"}),
        ("bool", {"Yes": True, "0": False, "maybe": None}),
        ("date", {"20240613": "2024-06-13", "20240613_120000": "2024-06-13T12:00:00", "soon": None}),
    ],
)
def test_a_set_type_is_given_to_the_cells_that_fit_and_the_others_are_reported(type_, values):
    assert repr(read_column(*values, notes=(notes := []), column_types={"X": type_})) == repr(list(values.values()))
    misfits = [f"Line {line}: {cell!r}" for line, cell in enumerate(values, 2) if values[cell] is None]
    assert [note.partition(" does not fit")[0] for note in notes] == misfits


def test_a_set_type_says_what_a_doubtful_mark_means():
    assert read_column("1,234", column_types={"x": "int"}) == [1234]
    assert read_column("1,234", column_types={"x": "number"}) == [1.234]


def test_formats_with_types_of_their_own_are_converted_only_on_request():
    rows = [{"day": "13 Jun 2024", "n": "7", "id": 5}, {"day": "1 May 2024", "n": "many", "id": 6}]
    parquet.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    for name, data in {"t.json": json.dumps(rows), "t.parquet": file.getvalue()}.items():
        assert read_rows(data, name, notes := []) == rows
        assert len(notes) == 1 and "{'day': 'date'}" in notes[0]
        first, second = read_rows(data, name, notes := [], column_types={"day": "date", "n": "int", "id": "text"})
        assert (first, second.get("n")) == ({"day": "2024-06-13", "n": 7, "id": "5"}, None)
        assert len(notes) == 1 and "2: 'many'" in notes[0]


def test_the_delimiter_and_the_header_row_can_be_named():
    text = 'file,name,"draft\r\n\r\nshot  2023 2024\r\na.jpg 1  2\r\n'
    assert read_rows(text, delimiter=" ", header_row=3) == [{"shot": "a.jpg", "2023": 1, "2024": 2}]
    with pytest.raises(InvalidInput, match="Row 2 is empty"):
        read_rows(text, header_row=2)


def test_a_table_past_the_limit_of_cells_is_refused_before_its_rows_are_split(monkeypatch):
    monkeypatch.setattr(delimited, "MAX_CELLS", 600)
    full = "A title\nfile,note\n" + 'a.jpg,"two\nlines"\n,\n\n' * 300
    assert len(read_rows(full)) == 300
    with pytest.raises(InvalidInput, match="600 cells"):
        delimited.read_delimited(full + "b.jpg,x", [])


@pytest.mark.parametrize(
    ("name", "cells", "is_reported"),
    [
        ("taken", ["45456"], True),
        ("x", ["45456", "45457.5"], True),
        ("x", ["2024-06-13", "45457.5"], True),
        ("x", ["13 Jun 2024", "45457.5", "14 Jun 2024"], True),
        ("frame_id", ["45456", "45457"], False),
        ("area", ["45456", "120"], False),
    ],
)
def test_a_spreadsheets_numbers_for_dates_are_reported_and_read_on_request(name, cells, is_reported):
    text = f"file,{name}\n" + "".join(f"{n}.jpg,{cell}\n" for n, cell in enumerate(cells))
    read_rows(text, notes=(notes := []))
    assert [f"{name!r}: 'date'" in note for note in notes] == [True] * is_reported
    if is_reported:
        days = [row[name] for row in read_rows(text, column_types={name: "date"})]
        assert days == ["2024-06-13", "2024-06-14T12:00:00", "2024-06-14"][: len(cells)]


def test_the_keys_beside_a_list_of_records_are_reported():
    read_rows(json.dumps({"images": ROWS, "cameras": {"front": 1}, "empty": []}), "t.json", notes := [])
    assert notes == ["These keys are not read: cameras."]
