import json

import pytest

from scenebox import InvalidInput
from tests.support.images import fields_by_path, reasons, write_image, write_text


@pytest.fixture
def table(sec, tmp_path):
    """Writes a table on the caller's side, for a project of four images."""
    for path in ("a/1.jpg", "b/1.jpg", "a/2.jpg", "b/0003.png"):
        write_image(tmp_path / "source" / path)
    sec.index(tmp_path / "source")
    return lambda text, name="table.csv": write_text(tmp_path / "laptop" / name, text)


def stored_fields(sec):
    return {path: fields for path, fields in fields_by_path(sec).items() if fields}


def test_rows_are_joined_by_name_and_the_others_reported(sec, table):
    report = sec.import_metadata(
        table("n,image,w\n1,2.jpg,rain\n2,1.jpg,fog\n3,gone.jpg,sun\n4,,hail\n5,b\\1.JPG,snow")
    )
    assert stored_fields(sec) == {"a/2.jpg": {"n": 1, "w": "rain"}, "b/1.jpg": {"n": 5, "w": "snow"}}
    assert (report.key, report.updated, report.unmatched, report.fields) == ("image", 2, 2, ["n", "w"])
    for words in ("Line 3 (1.jpg): The name is ambiguous", "Line 4 (gone.jpg): No indexed file", "Line 5 is left out"):
        assert words in reasons(report)


def test_a_row_number_is_never_taken_for_a_name(sec, table):
    file = table("row,weather\n1,rain\n2,sun")
    with pytest.raises(InvalidInput, match=r"No column names indexed files.*row; weather"):
        sec.import_metadata(file)
    with pytest.raises(InvalidInput, match="no column 'file'"):
        sec.import_metadata(file, key="file")
    assert sec.import_metadata(file, key="ROW").updated == 1
    assert sec.import_metadata(table("image_id,fog\n0003,true")).updated == 1
    assert stored_fields(sec) == {"a/2.jpg": {"weather": "sun"}, "b/0003.png": {"fog": True}}


def test_two_columns_of_files_need_a_choice(sec, table):
    file = table("left,right,gap\na/1.jpg,b/1.jpg,3")
    with pytest.raises(InvalidInput, match="left; right all name files"):
        sec.import_metadata(file)
    sec.import_metadata(file, key="right")
    assert stored_fields(sec) == {"b/1.jpg": {"left": "a/1.jpg", "gap": 3}}


def test_rows_that_disagree_set_only_what_they_agree_on(sec, table):
    assert "other values of w" in reasons(sec.import_metadata(table("file,w,n\n2.jpg,rain,1\na/2.jpg,sun,1")))
    assert stored_fields(sec) == {"a/2.jpg": {"n": 1}}


def test_a_dry_run_tells_the_same_and_changes_nothing(sec, table):
    file = table("file;speed\n2.jpg;1,5\ngone.jpg;2")
    trial = sec.import_metadata(file, dry_run=True)
    assert (stored_fields(sec), trial.preview[0]["metadata"]) == ({}, {"speed": 1.5})
    real = sec.import_metadata(file)
    assert (trial.updated, trial.problems) == (real.updated, real.problems)
    assert (real.updated, sec.import_metadata(file).unchanged) == (1, 1)


def test_values_come_back_exactly_and_can_be_found(sec, table):
    text = """file,code,stamp,big,gap,x,asset
        a/1.jpg,0012345,20240624_120000,9007199254740993,,NaN,mine
        b/1.jpg,7,,,NA,1.5,"""
    assert "replaced with null" in reasons(sec.import_metadata(table(text)))
    assert stored_fields(sec) == {
        "a/1.jpg": {
            "code": "0012345",
            "stamp": "20240624_120000",
            "big": 9007199254740993,
            "x": None,
            "user_asset": "mine",
        },
        "b/1.jpg": {"code": "7", "gap": "NA", "x": 1.5},
    }
    assert sec.count('code = "0012345" and stamp = "20240624_120000" and big = 9007199254740993') == 1
    assert sec.count("big = 9007199254740992") == 0


def test_a_header_takes_the_spelling_that_the_project_has(sec, table):
    sec.import_metadata(table("file,weather\na/1.jpg,rain"))
    sec.import_metadata(table("File,Weather,Driver\nb/1.jpg,rain,Ada"))
    assert stored_fields(sec)["b/1.jpg"] == {"weather": "rain", "Driver": "Ada"}


def test_a_table_of_other_files_is_an_error(sec, table):
    with pytest.raises(InvalidInput, match=r"No row of table\.csv names an indexed file") as error:
        sec.import_metadata(table("file,w\nx.jpg,rain\ny.jpg,sun"))
    assert len(error.value.problems) == 2


def test_json_keyed_by_file(sec, table):
    sec.import_metadata(table(json.dumps({"a/1.jpg": {"camera": {"lens": "wide"}}, "2.jpg": 0.5}), "score.json"))
    assert stored_fields(sec) == {"a/1.jpg": {"camera": {"lens": "wide"}}, "a/2.jpg": {"score": 0.5}}


def test_index_finds_tables_and_sidecars_and_passes_over_the_rest(sec, tmp_path):
    for name in "abcde":
        write_image(tmp_path / "photos" / f"{name}.jpg")
    files = {
        "photos/a.json": '{"n": 1}',
        "photos/b.jpg.json": '{"n": 2}',
        "photos/c.yaml": "n: 3\ncode: 0012\ncountry: no",
        "photos/d.txt": "A bear, sitting.\n",
        "photos/gone.json": '{"n": 4}',
        "log.jsonl": '{"file_name": "e.jpg", "n": 5}\n',
        "README.txt": "Our test images.",
        "settings.json": '{"theme": "dark"}',
    }
    for path, text in files.items():
        write_text(tmp_path / path, text)
    assert [problem["path"] for problem in sec.index(tmp_path).problems] == ["photos/gone.json"]
    assert [fields for _, fields in sorted(stored_fields(sec).items())] == [
        {"n": 1},
        {"n": 2},
        {"n": 3, "code": "0012", "country": "no"},
        {"caption": "A bear, sitting."},
        {"n": 5},
    ]


def test_a_row_for_another_folder_changes_nothing(sec, table):
    report = sec.import_metadata(table("file,w\nc/2.jpg,rain\n/mnt/old/0003.png,sun"))
    assert (stored_fields(sec), report.unmatched) == ({"b/0003.png": {"w": "sun"}}, 1)


def test_a_column_that_points_at_other_files_is_not_the_key(sec, table):
    assert sec.import_metadata(table("image_id,similar_to\n0003,2.jpg")).key == "image_id"


def test_found_tables_stay_with_their_own_files(sec, tmp_path):
    write_image(tmp_path / "day1" / "1.jpg")
    for day in ("day1", "day2"):
        write_text(tmp_path / day / "log.csv", f"file,w\n1.jpg,{day}")
    write_text(tmp_path / "categories.csv", "id,kind\n1,person")
    assert [problem["path"] for problem in sec.index(tmp_path).problems] == ["categories.csv", "day2/log.csv"]
    assert stored_fields(sec) == {"day1/1.jpg": {"w": "day1"}}
