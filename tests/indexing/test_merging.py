"""What people have changed survives a re-index, and what the files have changed arrives."""

import json

import numpy as np
import pytest

from curation.assets.annotation_ids import assign_content_ids
from curation.assets.differences import ABSENT
from curation.assets.models import ImportedValues, Labels
from curation.formats.annotations import without_ids
from curation.indexing.conflicts import settle_conflicts
from curation.indexing.multi_asset_files import _hash_metadata
from tests.support.images import voc_text, write_coco, write_image, write_text

CLASSES = {1: "cat", 2: "dog", 3: "fox", 4: "owl"}
LEFT, MIDDLE, RIGHT = [0, 0, 8, 8], [10, 0, 8, 8], [20, 0, 8, 8]


def export(path, *boxes, first_id=1):
    """Write a COCO file for a.jpg. Each box is a class's number and a shape."""
    records = [{"id": id_, "category_id": class_, "bbox": box} for id_, (class_, box) in enumerate(boxes, first_id)]
    write_coco(path, {"a.jpg": records}, CLASSES)


def index_through_outage(index, **options):
    away = index.source.rename(index.source.with_name("away"))
    index.source.mkdir()
    index(**options)
    index.source.rmdir()
    away.rename(index.source)
    index(**options)


def get_values(index):
    return [(conflict.mine, conflict.theirs) for conflict in index.conflicts()]


@pytest.fixture
def coco(index):
    """Index a cat, a dog and a fox. Then relabel the cat as a lynx, and delete the dog."""
    write_image(index.source / "a.jpg")
    path = index.source / "labels.json"
    export(path, (1, LEFT), (2, MIDDLE), (3, RIGHT))
    index()
    index.relabel("a.jpg", "cat", "lynx")
    index.relabel("a.jpg", "dog", None)
    return path


def test_edits_survive_an_outage_and_a_renumbered_reordered_and_renamed_export(index, coco):
    ids = [annotation["id"] for annotation in index.annotations("a.jpg")]
    index_through_outage(index)
    coco.unlink()
    export(index.source / "second.json", (3, RIGHT), (2, MIDDLE), (1, LEFT), first_id=50)
    index()
    assert [(a["id"], a["label"]) for a in index.annotations("a.jpg")] == list(zip(ids, ["lynx", "fox"], strict=True))
    assert (index.conflicts(), index.problems) == ([], [])


def test_what_the_file_really_changed_arrives_beside_the_edits(index, coco):
    export(coco, (1, [1, 0, 8, 8]), (2, MIDDLE), (4, [0, 12, 8, 8]))
    index()
    assert index.asset("a.jpg")[1] == [("lynx", [1, 0, 8, 8]), ("owl", [0, 12, 8, 8])]
    assert index.conflicts() == []


def test_a_change_to_another_voc_box_leaves_a_fix_alone(index):
    write_image(index.source / "a.jpg")
    text = voc_text(("cat", 1, 1, 5, 5), ("dog", 9, 9, 20, 20)).replace(
        "dog</name>", "dog</name><truncated>0</truncated>"
    )
    write_text(index.source / "a.xml", text)
    index()
    index.relabel("a.jpg", "cat", "lynx")
    write_text(index.source / "a.xml", text.replace("<truncated>0", "<truncated>1"))
    index()
    assert [(a["label"], a["attributes"].get("truncated")) for a in index.annotations("a.jpg")] == [
        ("lynx", None),
        ("dog", 1),
    ]
    assert index.conflicts() == []


@pytest.mark.slow
def test_a_clash_keeps_the_edit_and_ends_when_the_file_goes_back(index, coco):
    export(coco, (4, LEFT), (4, MIDDLE), (3, RIGHT))
    index()
    assert (index.labels("a.jpg"), index.counts("conflicts")) == (["fox", "lynx"], (2,))
    assert [(path, reason[:9]) for path, reason in index.problems] == [("a.jpg", "Conflict:")] * 2
    relabelled, deleted = index.conflicts()
    assert (relabelled.mine, relabelled.theirs, deleted.mine, deleted.theirs["label"]) == ("lynx", "owl", ABSENT, "owl")
    index_through_outage(index)
    assert len(index.conflicts()) == 2
    export(coco, (1, LEFT), (2, MIDDLE), (3, RIGHT), first_id=9)
    index()
    assert (index.labels("a.jpg"), index.conflicts()) == (["fox", "lynx"], [])


def test_the_same_fix_on_both_sides_is_no_clash(index, coco):
    index.edit(
        "a.jpg", labels={"ground_truth": [a | {"label": "owl", "attributes": {}} for a in index.annotations("a.jpg")]}
    )
    export(coco, (4, LEFT), (4, RIGHT))
    index()
    assert (index.labels("a.jpg"), index.conflicts()) == (["owl", "owl"], [])


def test_taking_the_files_side_gives_what_a_first_index_would(index, coco):
    export(coco, (2, [11, 0, 8, 8]), (3, RIGHT))
    index()
    settle_conflicts(index.project, "file", [conflict.row.pk for conflict in index.conflicts()])
    assert (sorted(index.asset("a.jpg")[1]), index.conflicts()) == ([("dog", [11, 0, 8, 8]), ("fox", RIGHT)], [])


def test_a_deleted_label_source_stays_deleted(index, coco):
    index.edit("a.jpg", drop=["ground_truth"])
    export(coco, (3, RIGHT), (2, MIDDLE), (1, LEFT), first_id=7)
    index_through_outage(index)
    assert (Labels.objects.count(), index.conflicts()) == (0, [])
    export(coco, (3, RIGHT), (4, [0, 12, 8, 8]))
    index()
    [conflict] = index.conflicts()
    assert Labels.objects.count() == 0
    settle_conflicts(index.project, "file", [conflict.row.pk])
    assert index.labels("a.jpg") == ["fox", "owl"]


WRITERS = {
    "table.csv": lambda values: f"file,{','.join(values)}\na.jpg,{','.join(values.values())}",
    "a.yaml": lambda values: "".join(f"{name}: {value}\n" for name, value in values.items()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_fields_are_merged_one_by_one(index, name):
    write_image(index.source / "a.jpg")
    values = {"fixed": "a", "deleted": "b", "plain": "c"}
    write_text(index.source / name, WRITERS[name](values))
    index()
    index.edit("a.jpg", metadata={"fixed": "mine"}, remove=["deleted"])
    for plain in ("d", "c"):
        write_text(index.source / name, WRITERS[name](values | {"plain": plain}))
        index_through_outage(index)
        assert (index.fields("a.jpg"), index.conflicts()) == ({"fixed": "mine", "plain": plain}, [])
    write_text(index.source / name, WRITERS[name](values | {"fixed": "theirs"}))
    index()
    assert get_values(index) == [("mine", "theirs")]
    index.edit("a.jpg", metadata={"fixed": "theirs"})
    assert index.conflicts() == []


@pytest.mark.slow
def test_two_files_that_disagree_do_not_undo_a_fix_when_they_come_back(index):
    write_image(index.source / "a.jpg")
    write_text(index.source / "a.yaml", "weather: rain")
    write_text(index.source / "table.csv", "file,weather\na.jpg,sun")
    index()
    index.edit("a.jpg", metadata={"weather": "rain"})
    for _ in range(2):
        index_through_outage(index)
        assert (index.fields("a.jpg"), index.conflicts()) == ({"weather": "rain"}, [])


def test_fixes_of_what_the_path_gave_stay(index):
    write_image(index.source / "train" / "cat" / "front_1.jpg")
    key, options = "train/cat/front_1.jpg", {"path_pattern": "{label}/{camera}_{frame}.jpg"}
    index(**options)
    index.edit(key, metadata={"camera": "rear", "split": "val"}, remove=["frame"])
    index.relabel(key, "cat", "lynx")
    index_through_outage(index, **options)
    assert (index.fields(key), index.labels(key)) == ({"label": "cat", "camera": "rear", "split": "val"}, ["lynx"])
    assert index.conflicts() == []


@pytest.mark.slow
@pytest.mark.parametrize("format", ["list", "coco", "yolo"])
def test_a_new_split_arrives_unless_a_person_has_chosen_one(index, format):
    keys = [f"images/{name}.jpg" for name in ("plain", "fixed", "deleted")]
    for seed, key in enumerate(keys):
        write_image(index.source / key, seed)

    def write_split(split):
        if format == "list":
            return write_text(index.source / f"{split}.txt", "\n".join(keys))
        if format == "coco":
            return write_coco(index.source / f"instances_{split}.json", dict.fromkeys(keys, ()))
        return write_text(index.source / "data.yaml", f"names: [cat]\n{split}: images")

    def get_splits():
        return [index.fields(key).get("split") for key in keys]

    first = write_split("train")
    index()
    index.edit(keys[1], metadata={"split": "test"})
    index.edit(keys[2], remove=["split"])
    index_through_outage(index)
    assert (get_splits(), index.conflicts()) == (["train", "test", None], [])
    first.unlink()
    write_split("val")
    index()
    assert (get_splits(), len(index.conflicts())) == (["val", "test", None], 2)


@pytest.fixture
def released(index, coco):
    """Leave the rows as version 1 did, with corrections on a.jpg and none on b.jpg."""
    write_image(index.source / "b.jpg", 1)
    write_text(index.source / "table.csv", "file,w,x\na.jpg,rain,u\nb.jpg,rain,u")
    write_text(index.source / "a.yaml", "note: old\nother: old")
    index(path_pattern="{stem}.jpg")
    index.edit("a.jpg", metadata={"w": "mine", "note": "mine", "stem": "mine"}, remove=["x", "other"])
    ImportedValues.objects.all().delete()
    for row in Labels.objects.all():
        Labels.objects.filter(pk=row.pk).update(
            annotations=assign_content_ids(row.asset_id, without_ids(row.annotations))
        )
    index.project.assets.update(created_by_change=None)
    index.project.auxiliary_files.update(has_base=False, packed_asset_ids=None)
    hashes = [(asset.pk, _hash_metadata({"w": "rain", "x": "u"})) for asset in index.project.assets.all()]
    index.project.auxiliary_files.filter(uri__endswith=".csv").update(metadata_hashes=np.array(hashes, "<i8").tobytes())
    return {"w": "mine", "note": "mine", "stem": "mine"}


@pytest.mark.slow
def test_corrections_from_before_bases_were_kept_survive_without_conflicts(index, coco, released):
    assert index(path_pattern="{stem}.jpg") == ["a.yaml", "labels.json", "table.csv"]
    assert index(path_pattern="{stem}.jpg") == []
    export(coco, (4, RIGHT), (2, MIDDLE), (1, LEFT), first_id=9)
    index_through_outage(index, path_pattern="{stem}.jpg")
    assert (index.fields("a.jpg"), index.labels("a.jpg"), index.conflicts()) == (released, ["lynx", "owl"], [])


def test_files_that_changed_before_they_got_a_base_clash_only_on_edited_assets(index, coco, released):
    export(coco, (4, RIGHT), (2, MIDDLE), (1, LEFT))
    write_text(index.source / "table.csv", "file,w,x\na.jpg,rain,u\nb.jpg,snow,u")
    index()
    assert (index.fields("a.jpg"), index.labels("a.jpg"), index.fields("b.jpg")["w"]) == (
        released,
        ["fox", "lynx"],
        "snow",
    )
    [conflict] = index.conflicts()
    settle_conflicts(index.project, "file", [conflict.row.pk])
    assert index.labels("a.jpg") == ["cat", "dog", "owl"]


def test_fields_that_label_files_gave_as_metadata_go_unless_they_were_edited(index):
    box = {"label": "cup", "coordinates": {"x": 5, "y": 5, "width": 2, "height": 2}}
    shape = {"label": "cup", "shape_type": "rectangle", "points": [[4, 4], [6.0, 6]]}
    labelme = {"version": "5", "shapes": [shape], "imagePath": "a.jpg", "imageData": None, "site": "x"}
    files = {"a.json": labelme, "b.json": [{"image": "b.jpg", "annotations": [box]}]}
    files |= {"all.json": [{"image": "c.jpg", "annotations": [box], "site": "x"}]}
    fields = {"a.jpg": labelme, "b.jpg": {"sidecar": files["b.json"]}, "c.jpg": {"annotations": [box], "site": "x"}}
    for seed, name in enumerate(fields):
        write_image(index.source / name, seed)
    for name, document in files.items():
        write_text(index.source / name, json.dumps(document))
    index()
    # These are the rows as version 1 left them.
    Labels.objects.all().delete()
    for name, values in fields.items():
        index.edit(name, metadata=values)
    index.edit("a.jpg", metadata={"version": "mine"})
    ImportedValues.objects.all().delete()
    rows = index.project.auxiliary_files
    rows.update(has_base=False, packed_asset_ids=None, rank=None, lists_many=False, format="json", context="read")
    for stem in "ab":
        rows.filter(uri__endswith=f"/{stem}.json").update(format="sidecar", asset_id=index.get(f"{stem}.jpg").pk)
    hashes = np.array([index.get("c.jpg").pk, _hash_metadata(fields["c.jpg"])], "<i8").tobytes()
    rows.filter(uri__endswith="all.json").update(metadata_hashes=hashes)

    index()
    assert list(map(index.fields, fields)) == [{"version": "mine", "site": "x"}, {}, {"site": "x"}]
    assert (list(map(index.labels, fields)), index.conflicts(), index()) == ([["cup"]] * 3, [], [])
