"""Saving and changing dashboards, and what their forms refuse."""

import pytest
from django.contrib.auth.models import User

from curation.assets.label_sources import PREDICTIONS, claim_label_source
from curation.core.pages import REFUSAL_HEADER
from curation.dashboards.models import Chart
from curation.dashboards.scope import Scope
from curation.dashboards.services import create_dashboard
from curation.sets.services import create_set
from tests.support.queries import add_records

_PAGES = "/projects/local/dashboards"


@pytest.fixture
def dashboard(project, client):
    """Return a saved dashboard of two charts, and sign the client in."""
    add_records(project, [(number, {"metadata": {"speed": number}}) for number in range(3)])
    create_set(project, None, "slow", "speed < 2")
    client.force_login(User.objects.create(username="admin", is_superuser=True))
    charts = [Chart(kind="counts"), Chart(kind="bars", fields=["speed"])]
    return create_dashboard(project, None, "First", Scope("slow", "speed > 0"), charts)


def post(client, path, **data):
    return client.post(f"{_PAGES}/{path}", data, headers={"HX-Request": "true"})


def get_kinds(dashboard):
    return [chart.kind for chart in dashboard.charts.all()]


def test_an_update_changes_only_what_was_sent(client, dashboard):
    post(client, f"{dashboard.pk}/update/", name=" Second ")
    dashboard.refresh_from_db()
    assert (dashboard.name, Scope.from_dashboard(dashboard)) == (
        "Second",
        Scope("slow", "speed > 0", "", ("ground_truth",)),
    )
    post(client, f"{dashboard.pk}/update/", set="", compare="slow")
    dashboard.refresh_from_db()
    assert (dashboard.name, Scope.from_dashboard(dashboard)) == (
        "Second",
        Scope("", "speed > 0", "slow", ("ground_truth",)),
    )


def test_a_new_dashboard_starts_with_copied_or_default_charts_or_with_none(project, client, dashboard):
    post(client, "save/", name="copied", copy=dashboard.pk)
    post(client, "save/", name="default", copy="")
    post(client, "save/", name="empty", charts="none")
    assert get_kinds(project.dashboards.get(name="copied")) == ["counts", "bars"]
    assert ["speed"] in [chart.fields for chart in project.dashboards.get(name="default").charts.all()]
    assert get_kinds(project.dashboards.get(name="empty")) == []


def test_charts_are_added_moved_and_removed(client, dashboard):
    post(client, f"{dashboard.pk}/charts/", kind="histogram", field=[" ", " speed ", "ignored"])
    counts, _, histogram = dashboard.charts.all()
    assert histogram.fields == ["speed"]
    post(client, f"{dashboard.pk}/charts/{histogram.pk}/", change="earlier")
    assert get_kinds(dashboard) == ["counts", "histogram", "bars"]
    post(client, f"{dashboard.pk}/charts/{counts.pk}/", change="later")
    assert get_kinds(dashboard) == ["histogram", "counts", "bars"]
    post(client, f"{dashboard.pk}/charts/{counts.pk}/", change="remove")
    assert get_kinds(dashboard) == ["histogram", "bars"]


def test_a_chart_is_edited_resized_and_placed_and_a_copy_keeps_all_that(project, client, dashboard):
    counts, bars = dashboard.charts.all()
    path = f"{dashboard.pk}/charts/{bars.pk}/"
    post(client, path, change="edit", kind="heat", field=["speed", "asset.name"], label_source="gone", title=" Mine ")
    post(client, path, change="resize", width=2, height=3)
    post(client, path, change="move", before=counts.pk)
    post(client, "save/", name="copied", copy=dashboard.pk)
    edited = {"kind": "heat", "fields": ["speed", "asset.name"], "label_source": "gone", "title": "Mine"}
    assert project.dashboards.get(name="copied").charts.first().settings == edited | {"width": 2, "height": 3}
    assert '"gone" selected' in client.get(f"{_PAGES}/{dashboard.pk}/chart-dialog/", {"chart": bars.pk}).text
    post(client, path, change="move")
    assert get_kinds(dashboard) == ["counts", "heat"]


def test_a_chart_whose_field_has_gone_can_still_be_titled(client, dashboard):
    dashboard.charts.filter(kind="bars").update(fields=["gone"])
    path = f"{dashboard.pk}/charts/{dashboard.charts.last().pk}/"
    post(client, path, change="edit", kind="bars", field="gone", title="Old")
    assert str(dashboard.charts.last()) == "Old"


@pytest.mark.parametrize(
    ("path", "data", "words"),
    [
        ("save/", {"name": "New", "copy": "x"}, "Copy: Enter a whole number"),
        ("save/", {"name": "New", "q": "\0"}, "Query: Null characters"),
        ("{dashboard}/update/", {"name": " "}, "needs a name"),
        ("{dashboard}/charts/", {"kind": "pie"}, "Kind: Select a valid choice"),
        ("{dashboard}/charts/", {"kind": "time", "field": "speed"}, "needs dates, and speed has other values"),
        ("{dashboard}/charts/{chart}/", {"change": "edit", "kind": "bars", "field": "sped"}, "speed"),
        ("{dashboard}/charts/{chart}/", {"change": "resize", "width": "9"}, "Width: Select a valid choice"),
        ("{dashboard}/charts/{chart}/", {"change": "move", "before": "999999"}, "removed meanwhile"),
        ("{dashboard}/charts/{chart}/", {"change": "up"}, "Change: Select a valid choice"),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(project, client, dashboard, path, data, words):
    response = post(client, path.format(dashboard=dashboard.pk, chart=dashboard.charts.first().pk), **data)
    assert REFUSAL_HEADER in response.headers
    assert words in response.text
    assert [saved.name for saved in project.dashboards.all()] == ["First"]
    assert get_kinds(dashboard) == ["counts", "bars"]


def test_a_bad_page_number_is_an_error(client, dashboard):
    assert client.get(f"{_PAGES}/", {"page": "x"}).status_code == 400


def test_a_saved_dashboard_keeps_its_label_sources_and_names_them(project, client, dashboard):
    def count_objects(query=""):
        page = client.get(f"{_PAGES}/{dashboard.pk}/{query}")
        _, parameters = page.context["charts"][0]
        [(_, figures)] = client.get(f"{_PAGES}/chart/?{parameters}").context["figures_by_series"]
        return page.context["counted_sources"], figures[1][1]

    claim_label_source(project, "model", PREDICTIONS)
    annotations = [{"label": "car", "source": source} for source in ("ground_truth", "vendor", "model", "model")]
    add_records(project, [(1, {"annotations": annotations})])
    links = client.get(f"{_PAGES}/{dashboard.pk}/").context
    assert count_objects() == (["ground_truth"], "1")
    assert count_objects(f"?{links['switched']}") == (["ground_truth", "model"], "3")
    assert count_objects(f"?{links['widened']}") == (["ground_truth", "vendor"], "2")
    post(client, f"{dashboard.pk}/update/", source=["ground_truth", "vendor"])
    assert count_objects() == (["ground_truth", "vendor"], "2")
