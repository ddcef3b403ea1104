"""A set says where it came from and what uses it."""

import pytest

from curation.sets.lookup import find_set
from curation.sets.services import create_set
from tests.evaluation.small_project import ignoring_warnings
from tests.support.callers import signed_in, user
from tests.support.images import write_images
from tests.support.queries import add_records
from tests.support.rounds import CAR, send_cars, set_up_cars
from tests.support.vendors.segments import SegmentsDouble


def list_related(sec, set_id, side):
    return [(each["kind"], each["name"] or each["query"]) for each in sec.set_lineage(set_id)[side]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*not been measured")
def test_sets_that_are_made_from_others_are_linked_both_ways(sec, tmp_path):
    write_images(tmp_path / "source", 6)
    sec.index(tmp_path / "source", set_id="all")
    version = sec.commit_set("all")
    parts = sec.split_set("all", {"train": 0.5, "val": 0.5})
    sec.sample_set("few", version, 2)
    sec.combine_sets("rest", "difference", ["all", "few"])
    sec.remove_assets_from_set("rest", ids=sec.assets_in_set("rest")[:1])
    sec.save_view("Few", 'in_set("few")')
    assert list_related(sec, "few", "uses") == [("set", "rest"), ("saved view", "Few")]
    sec.leak_report(*parts.values())
    sec.export_set("all", "csv", tmp_path / "out.csv")

    assert list_related(sec, "all", "origins") == [("indexing", f"Index {tmp_path / 'source'}")]
    assert list_related(sec, "few", "origins") == [("sample", "Sample 2 of all@v1 as “few”"), ("version", "all@v1")]
    assert list_related(sec, "rest", "origins") == [
        ("combination", ""),
        ("set", "all"),
        ("set", "few"),
        ("edit", "Remove 1 asset from “rest”"),
    ]
    [split] = sec.set_lineage("all-val")["origins"]
    assert (split["name"], split["detail"]) == ("all", "The part “val”, 50%, seed 0")
    assert list_related(sec, "all-val", "uses") == [("leak report", "Look for leaks between all-train and all-val")]
    assert list_related(sec, "all", "uses") == [
        ("split", "all-train"),
        ("split", "all-val"),
        ("set", "rest"),
        ("set", "few"),
        ("export", "Export all@v1 as csv"),
    ]

    sec.delete_set("few")
    sec.create_set("few")
    assert (list_related(sec, "few", "origins"), list_related(sec, "few", "uses")) == ([("script", "")], [])
    assert sec.set_lineage("rest")["origins"][2]["detail"] == "It is in the trash"


@pytest.mark.slow
def test_runs_evaluations_and_rounds_are_uses_and_origins(sec, tmp_path):
    with SegmentsDouble() as vendor:
        ids = set_up_cars(sec, vendor, tmp_path, 2, [{"label": "car", "bbox": [2, 3, 10, 8]}])
        round_ = send_cars(sec)
        vendor.submit(ids[0], [CAR])
        round_.poll()
        round_.cancel(force=True)
    sec.get_streamable_set(query='in_set("all")').batches(run=sec.start_run("first"))
    sec.add_predictions("model", {id_: [{"label": "car", "bbox": [2, 3, 9, 8], "confidence": 1}] for id_ in ids})
    with ignoring_warnings():
        sec.evaluate("all", "model", name="check")
    query = f'in_evaluation("check") and labelled("{round_.label_source}")'
    sec.create_set("hard", query)
    assert list_related(sec, "all", "uses") == [("run", "first"), ("evaluation", "check"), ("round", "Round 1")]
    assert list_related(sec, "hard", "origins") == [
        ("script", ""),
        ("query", query),
        ("evaluation", "check"),
        ("round", "Round 1"),
    ]


def test_the_page_describes_a_selection_and_a_set_that_has_no_record_of_its_origin(project):
    ids = add_records(project, [(number, {"metadata": {"speed": number}}) for number in range(3)])
    create_set(project, None, "old", f'asset.id in ("{ids[0]}","{ids[1]}")')
    project.dashboards.create(name="Mine", compared_id="old@v1")
    client = signed_in(user(project, "curator"))
    client.post("/projects/local/save-set/", {"name": "picked", "q": 'in_set("old")', "ids": str(ids[0])})
    assert find_set(project, "picked").members.count() == 1
    old, picked = (client.get(f"/projects/local/sets/{name}/lineage/") for name in ("old", "picked"))
    assert "<code>2 selected assets</code>" in old.text
    assert [(use.kind, use.name) for use in old.context["uses"]] == [("set", "picked"), ("dashboard", "Mine")]
    assert [(origin.kind, origin.name) for origin in picked.context["origins"]] == [("selection", ""), ("set", "old")]
