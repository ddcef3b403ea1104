"""Tests the tasks that a cancelled round leaves at its vendor."""

from importlib import import_module

import pytest
from django.contrib.auth.models import User

from curation.core.sql import execute
from curation.labeling import services
from curation.labeling.review import Decision, apply_decision
from scenebox import Conflict, SceneBoxWarning
from tests.support.round_jobs import list_states, poll, run_jobs, start_round
from tests.support.rounds import CAR, get_states, send_cars, set_up_cars
from tests.support.vendors.base import Failure


def select(project):
    return list(map(str, services.select_assets(project, "all")[1].ids))


@pytest.mark.slow
def test_abandoned_assets_go_out_again_only_when_that_is_asked_for(sec, segments, tmp_path):
    ids = set_up_cars(sec, segments, tmp_path, 2)
    assert send_cars(sec).cancel(force=True).counts["abandoned"] == 2
    with pytest.raises(Conflict, match="2 assets are left out: still at the vendor from the cancelled round 1"):
        send_cars(sec)
    with pytest.warns(SceneBoxWarning, match="2 may be labelled and billed twice") as caught:
        second = send_cars(sec, include_abandoned=True)
    assert (list(get_states(second)), len(caught)) == (ids, 1)

    for asset_id in ids:
        segments.submit(asset_id, [CAR])
    second.poll().accept()
    assert send_cars(sec).warnings == []


def test_an_abandoned_task_can_be_finished_deleted_or_withdrawn_later(project, segments, tmp_path):
    round_, [finished, deleted, begun, untouched] = start_round(project, segments, tmp_path, 4)
    run_jobs()
    services.cancel_round(round_, None, force=True)
    segments.submit(finished, [CAR])
    segments.delete(deleted)
    segments.begin(begun)
    poll(round_)
    assert (poll(round_), select(project)) == (["labelled", "cancelled", "abandoned", "abandoned"], [deleted])

    services.cancel_round(round_, None)
    run_jobs()
    assert list_states(round_) == ["labelled", "cancelled", "abandoned", "cancelled"]
    assert (select(project), sorted(segments.asset_ids())) == ([deleted, untouched], sorted([finished, begun]))


def test_tasks_whose_ids_never_came_back_are_not_forgotten(project, segments, tmp_path):
    segments.fail = lambda method, target, _: Failure(400, takes_effect=True) if "samples_bulk" in target else None
    round_, ids = start_round(project, segments, tmp_path, 2)
    run_jobs()
    services.cancel_round(round_, None, force=True)
    assert (list_states(round_), select(project), len(segments.asset_ids())) == (["abandoned"] * 2, [], 2)
    services.cancel_round(round_, None)
    run_jobs()
    assert (list_states(round_), select(project), segments.asset_ids()) == (["cancelled"] * 2, ids, [])


def test_a_reject_goes_out_a_third_time_only_once_its_second_task_is_gone(project, segments, tmp_path):
    first, [asset_id] = start_round(project, segments, tmp_path, 1)
    run_jobs()
    segments.submit(asset_id, [CAR])
    poll(first)
    apply_decision(first, None, [int(asset_id)], Decision("rejected"))
    second = services.resend_rejects(first, None)
    run_jobs()
    services.cancel_round(second, None, force=True)
    with pytest.raises(Conflict, match="nothing to send"):
        services.resend_rejects(first, None)
    services.cancel_round(second, None)
    run_jobs()
    assert services.resend_rejects(first, None).items.count() == 1


def test_the_pages_say_what_is_still_at_the_vendor_also_for_an_older_round(project, client, segments, tmp_path):
    round_, _ = start_round(project, segments, tmp_path, 2)
    run_jobs()
    services.cancel_round(round_, None, force=True)
    round_.items.update(state="cancelled")
    execute(import_module("curation.labeling.migrations.0004_abandoned_items").Migration.operations[-1].sql)

    client.force_login(User.objects.create_superuser("root"))
    url = f"/projects/{project.name}/labeling/"
    assert "Segments.ai still has 2 tasks of this round" in client.get(f"{url}1/").text
    assert "Also send the 2 images still at the vendor" in client.get(f"{url}sets/all/").text
    form = {"account": "vendor", "schema": "cars", "target": "ground_truth", "include_abandoned": "on"}
    client.post(f"{url}sets/all/send/", form)
    assert project.rounds.get(number=2).items.count() == 2


def test_the_admin_sends_abandoned_assets_only_when_that_is_asked_for(project, client, segments, tmp_path):
    round_, _ = start_round(project, segments, tmp_path, 2)
    run_jobs()
    services.cancel_round(round_, None, force=True)
    client.force_login(User.objects.create_superuser("root"))
    url, schema = "/admin/labeling/round/add/", project.label_schemas.get()
    form = {"set_id": "all", "account": round_.account_id, "label_schema": schema.pk, "target": "ground_truth"}
    refused = client.post(url, form).text
    assert "still at the vendor" in refused and 'name="include_abandoned"' in refused and project.rounds.count() == 1
    assert "billed twice" in client.post(url, form | {"include_abandoned": "on"}, follow=True).text
    assert project.rounds.get(number=2).items.count() == 2
