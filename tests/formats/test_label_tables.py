"""Reading labels from tables: a row for each box, and Hugging Face's columns."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from curation.formats.readers.base import InputFile, ReadOptions
from curation.formats.readers.image_folders import read_row
from curation.formats.readers.registry import read_file
from scenebox import InvalidInput
from tests.support import readers

SIZE, BOX = (100, 50), [10, 5, 30, 20]


def read(data, name="boxes.csv", **options):
    """Return each record's annotations and fields, and the notes."""
    file = InputFile(name, data.encode() if isinstance(data, str) else data, options=ReadOptions(**options))
    records = read_file(file).records
    labels = [record.labels and record.labels(SIZE, file.notes) for record in records]
    return labels, [record.metadata() for record in records], " | ".join(file.notes)


def summarize(annotations):
    return annotations and [(annotation["label"], annotation.get("bbox")) for annotation in annotations]


@pytest.mark.parametrize(
    ("header", "pixels", "fractions"),
    [
        ("xmin,ymin,xmax,ymax", "10,5,40,25", "0.1,0.1,0.4,0.5"),
        ("XMin,XMax,YMin,YMax", "10,40,5,25", ".1,.4,.1,.5"),
        ("x1,y1,x2,y2", "10,5,40,25", "10%,10%,40%,50%"),
        ("x0,y0,x1,y1", "10,5,40,25", "0.1,0.1,0.4,0.5"),
        ("Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,Width,Height", "10,5,40,25,100,50", "0.1,0.1,0.4,0.5,100,50"),
        ("left,top,right,bottom", "10,5,40,25", "0.1,0.1,0.4,0.5"),
        ("bb_left,bb_top,bb_width,bb_height", "10,5,30,20", "0.1,0.1,0.3,0.4"),
        ("x_center,y_center,width,height", "25,15,30,20", "0.25,0.3,0.3,0.4"),
        ("width,height,cx,cy,w,h", "100,50,25,15,30,20", "100,50,0.25,0.3,0.3,0.4"),
        ("cx_norm,cy_norm,w_norm,h_norm,width,height", None, "0.25,0.3,0.3,0.4,100,50"),
        ("x,y,w,h", "10,5,30,20", None),
        ("bbox_x,bbox_y,bbox_width,bbox_height,width,height", "10,5,30,20,100,50", None),
    ],
)
def test_boxes_are_read_under_their_usual_names_in_pixels_and_in_fractions(header, pixels, fractions):
    for cells in filter(None, (pixels, fractions)):
        [labels], fields, notes = read(f"image,Class,{header}\na.jpg,cup,{cells}")
        assert (summarize(labels), fields, notes) == ([("cup", BOX)], [{}], "")


def test_other_columns_give_the_confidence_and_attributes_and_an_empty_row_no_objects():
    [[box], nothing], _, _ = read("file,label,x1,y1,x2,y2,Score,pose\na.jpg,1.50,10,5,40,25,0,left\nb.jpg,,,,,,,")
    assert (box["label"], box["confidence"], box["attributes"], nothing) == ("1.50", 0, {"pose": "left"}, [])


def test_a_row_in_the_other_units_is_left_out_and_reported():
    header, pixels, fractions = "file,label,x1,y1,x2,y2\n", "a.jpg,cup,10,5,40,25\n", "a.jpg,cup,.1,.1,.4,.5\n"
    for text in (header + pixels * 2 + fractions, header + fractions * 2 + pixels):
        [labels], _, notes = read(text)
        assert summarize(labels) == [("cup", BOX)] * 2 and "Line 4 is left out" in notes and "box_units" in notes
    assert summarize(read(header + fractions, box_units="pixels")[0][0]) == [("cup", [0.1, 0.1, 0.3, 0.4])]


def test_a_bare_x_and_y_in_fractions_are_never_read_without_a_word():
    text = "file,label,x,y,w,h\na.jpg,cup,0.25,0.3,0.3,0.4\n"
    assert "read as the box's top left corner" in read(text)[2]
    for found in (read(text + "b.jpg,cup,0.9,0.5,0.2,0.2"), read(text, box_format="cxcywh")):
        assert summarize(found[0][0]) == [("cup", BOX)]
    assert found[2] == ""


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ('file,label,bbox\na.jpg,cup,"[10, 5, 40, 25]"', "cup"),
        ("file,labels,boxes\na.jpg,['cup'],\"[[10, 5, 40, 25]]\"", "cup"),
        ("file,x1,y1,x2,y2\na.jpg,10,5,40,25", "object"),
    ],
)
def test_what_may_be_boxes_stays_metadata_and_asks_for_their_format(text, label):
    labels, [fields], notes = read(text)
    assert labels == [None] and fields and "box_format=" in notes and "|" not in notes
    assert summarize(read(text, box_format="xyxy")[0][0]) == [(label, BOX)]


def test_the_corners_of_a_polygon_are_no_box():
    labels, _, notes = read("file,label,x1,y1,x2,y2,x3,y3\na.jpg,cup,1,1,9,1,5,9")
    assert labels == [None] and "looks like labels" in notes


@pytest.mark.parametrize(
    "objects",
    [
        {"bbox": [BOX], "category": [3], "label": ["cup"], "area": [600]},
        {"boxes": [BOX], "categories": ["cup"], "segmentation": []},
        [{"bbox": BOX, "category": "cup"}],
        [{"name": "cup", "xmin": 10, "ymin": 5, "xmax": 40, "ymax": 25}],
    ],
)
def test_an_image_folder_gives_its_objects_from_json_and_csv(objects):
    rows = [{"file_name": "a.jpg", "objects": objects, "n": 1}, {"file_name": "b.jpg", "objects": []}]
    texts = {
        "metadata.jsonl": "\n".join(map(json.dumps, [*rows, {"file_name": "c.jpg"}])),
        "metadata.csv": f'file_name,objects,n\na.jpg,"{objects}",1\nb.jpg,[],\nc.jpg,,',
    }
    for name, text in texts.items():
        labels, fields, notes = read(text, name)
        assert (list(map(summarize, labels)), fields, notes) == ([[("cup", BOX)], [], None], [{"n": 1}, {}, {}], "")


def test_a_parquet_file_names_its_own_classes():
    names = {"names": ["bowl", "cup"], "_type": "ClassLabel"}
    features = {"label": names, "objects": {"feature": {"category": names}, "_type": "Sequence"}}
    rows = [{"file_name": "a.jpg", "label": 0, "objects": {"bbox": [BOX], "category": [1], "score": [0.5]}}]
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    parquet.write_table(table, file := io.BytesIO())
    [labels], fields, notes = read(file.getvalue(), "metadata.parquet")
    assert (summarize(labels), fields, notes) == ([("cup", BOX), ("bowl", None)], [{"label": "bowl"}], "")
    assert labels[0]["confidence"] == 0.5


def test_only_an_image_folders_label_is_a_class():
    text = "file_name,label\na.jpg,cup"
    assert summarize(read(text, "metadata.csv")[0][0]) == [("cup", None)]
    assert read(text, "notes.csv") == ([None], [{"label": "cup"}], "")
    assert read("file_name,label\na.jpg,0.5", "metadata.csv")[0] == [None]


def test_lists_of_objects_that_differ_in_length_label_nothing():
    _, load = read_row({"objects": {"bbox": [BOX, BOX], "category": [0]}}, {}, ReadOptions())
    with pytest.raises(InvalidInput, match="bbox has 2; category has 1"):
        load(SIZE, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\na.jpg,1.0\nb.jpg,-1.0"),
        ("metadata.csv", "File Name,label\na.jpg,1\nb.jpg,"),
        ("metadata.jsonl", '{"file_name": "a.jpg", "label": "1"}'),
    ],
)
def test_an_image_folders_numbers_are_named_however_they_are_written(name, text):
    result = readers.read(name, text, {"classes.txt": "bowl\ncup"})
    assert ([label for found in result.labels.values() for label in summarize(found) or []], result.notes) == (
        [("cup", None)],
        [],
    )
