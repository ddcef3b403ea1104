"""Calls that do what a page's button does, and that no other test of their app goes through."""

import pytest

from scenebox import Conflict, InvalidInput, NotFound, SceneBoxError


def test_a_field_is_set_and_removed_in_bulk_and_its_change_and_job_are_found(sec, ids):
    assert sec.set_field("camera.lens", "wide", "number < 3").updated == 3
    report = sec.remove_field("camera.lens", ids=ids[:2])
    assert [sec.asset(id_)["metadata"]["camera"] for id_ in ids[1:3]] == [{}, {"lens": "wide"}]
    assert sec.changed_assets(next(sec.history())["id"]) == sorted(ids[:2], key=int)
    assert sec.jobs(limit=1) == [sec.job(report.job_id)] == [sec.wait_for_job(report.job_id)]
    assert (sec.jobs("failed"), list(sec.job_problems(report.job_id))) == ([], [])
    with pytest.raises(InvalidInput):
        sec.remove_field("number")


@pytest.mark.long
def test_a_failed_job_is_retried(sec, ids, tmp_path):
    (file := tmp_path / "images/00.png").rename(away := tmp_path / "away")
    with pytest.raises(SceneBoxError):
        sec.get_streamable_set(query="")
    [failed] = sec.jobs("failed")
    away.rename(file)
    assert sec.wait_for_job(sec.retry_job(failed["id"])["id"])["state"] == "succeeded"
    with pytest.raises(Conflict, match="ended already"):
        sec.cancel_job(failed["id"])


def test_a_set_is_renamed_given_another_query_and_locked(sec, ids):
    sec.rename_set(sec.create_set("few", "number < 2", live=True), "Some")
    sec.change_set_query("few", "number < 5")
    sec.lock_set("few")
    with pytest.raises(Conflict):
        sec.change_set_query("few", "")
    sec.lock_set("few", False)
    assert [(each["name"], each["locked"]) for each in sec.sets()] == [("Some", False)]
    assert len(sec.assets_in_set("few")) == 5


def test_the_trash_is_listed_and_a_schema_comes_back(sec, ids):
    sec.save_label_schema("cars", {"box": ["car"]})
    sec.delete_label_schema("cars")
    sec.delete_set(sec.create_set("gone"))
    sec.delete_assets(ids=ids[:2])
    assert sec.trash() == {"assets": 2, "sets": ["gone"], "label_sources": [], "label_schemas": ["cars"]}
    assert sec.restore_label_schema("cars") == sec.label_schemas()[0]["name"] == "cars"
    with pytest.raises(NotFound):
        sec.restore_label_schema("cars")


def test_a_dashboard_is_built_rearranged_copied_and_drawn(sec, ids, tmp_path):
    made = sec.create_dashboard("Cars", [{"kind": "counts"}], query="number < 4")
    chart = sec.add_chart(made["id"], {"kind": "histogram", "fields": "number"})
    chart = sec.update_chart(made["id"], chart["id"], position=0, title="Numbers", width=2)
    changed = sec.update_dashboard(made["id"], "Few cars")
    assert (changed["query"], changed["charts"]) == ("number < 4", [chart, *made["charts"]])
    assert (chart["title"], chart["fields"], chart["width"]) == ("Numbers", ["number"], 2)
    sec.remove_chart(made["id"], made["charts"][0]["id"])
    copy = sec.create_dashboard("Copy", sec.dashboards()[0]["charts"])
    sec.delete_dashboard(made["id"])
    assert (sec.dashboards(), [each["title"] for each in copy["charts"]]) == ([copy], ["Numbers"])
    assert "classes" in [each["kind"] for each in sec.create_dashboard("Default")["charts"]]

    sec.export_chart({"kind": "classes"}, tmp_path / "classes.csv", query="number < 4")
    assert (tmp_path / "classes.csv").read_text("utf-8-sig").splitlines()[1] == "All assets,car,4,1.0"
    sec.export_chart(chart, tmp_path / "numbers.svg")
    assert "Numbers" in (tmp_path / "numbers.svg").read_text()
    for faulty in ({"kind": "bars"}, {"kind": "pie"}, {"kind": "counts", "titel": "A"}):
        with pytest.raises(InvalidInput):
            sec.add_chart(copy["id"], faulty)
    with pytest.raises(NotFound):
        sec.remove_chart(copy["id"], chart["id"])


def test_a_survey_a_loaders_purpose_an_account_and_the_servers_log(sec, ids, tmp_path):
    assert sec.survey(tmp_path / "images")["types"] == {"image": 12}
    sec.get_streamable_set(query="").batches(shuffle=True, run="first")
    [run] = sec.runs()
    sec.set_loader_purpose(run["id"], run["loaders"][0]["id"], "validation")
    assert sec.runs()[0]["loaders"][0]["purpose"] == "validation"
    sec.add_vendor_account("spare", "label-studio", "key", "http://127.0.0.1:9")
    sec.delete_vendor_account("spare")
    assert sec.vendor_accounts() == []
    assert any(sec.project in entry["sentence"] for entry in sec.audit_log(sec.project, whole_server=True))
