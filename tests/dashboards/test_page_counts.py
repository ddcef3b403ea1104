"""Each number in a sidebar or a chart is that of what a click on it opens."""

import html
import random
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from django.contrib.auth.models import User

from curation.browse.sidebar import panels_of
from curation.query.cache.upkeep import refresh
from curation.query.search import count_assets
from curation.sets.services import create_set
from tests.support.queries import add_records

_MARK = re.compile(r'href="([^"]+)" aria-label="[^"]*: ([\d,]+) (asset|object)')
_CHARTS = [
    *[("bars", [name]) for name in ("kind", "tags", "mixed", "speed", "object.pose")],
    *[("histogram", [name]) for name in ("speed", "day", "object.area")],
    *[("time", [name]) for name in ("day", "year", "second")],
    *[("heat", names) for names in (["tags", "speed"], ["kind", "object.label"], ["object.label", "object.pose"])],
    ("map", ["lat", "lon"]),
    ("classes", []),
    ("sizes", []),
]


@pytest.fixture
def browser(project, client):
    chance = random.Random(0)

    def record(number):
        metadata = {
            "kind": chance.choice(["a", 'b "c"', "1"]),
            "tags": chance.sample("xyz", chance.randrange(3)),
            "mixed": chance.choice([1, True, "1", None]),
            "speed": round(chance.uniform(-5, 20), 1),
            "day": f"2024-{chance.randint(1, 9):02}-{chance.randint(1, 28):02}T23:30:00-02:00",
            "year": f"{chance.randint(1, 9998):04}-01-01",
            "second": f"2024-01-01 10:00:{number % 60:02}",
            "lat": chance.uniform(-80, 80),
            "lon": chance.uniform(-180, 180),
        }
        annotations = [
            {"label": chance.choice("pq"), "source": chance.choice(["ground_truth", "model"])}
            | {"bbox": [0, 0, 2 ** chance.randint(1, 10), chance.randint(1, 90)], "pose": chance.choice([1, 2, None])}
            for _ in range(chance.randrange(4))
        ]
        return {"metadata": {k: v for k, v in metadata.items() if chance.random() < 0.9}, "annotations": annotations}

    add_records(project, ((number, record(number)) for number in range(50)))
    create_set(project, None, "with p", 'object(label = "p") or speed > 15', live=True)
    create_set(project, None, "slow", "speed < 3")
    client.force_login(User.objects.create(username="admin", is_superuser=True))
    return client


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_mark_opens_exactly_what_it_counts(project, browser, has_cache):
    if has_cache:
        refresh(project.pk)
    scope = {"set": "with-p", "compare": "slow", "q": 'kind = "a" or speed > 0', "label_source": "model"}
    for kind, fields in _CHARTS:
        page = browser.get("/projects/local/dashboards/chart/", scope | {"kind": kind, "field": fields}).text
        marks = _MARK.findall(page)
        assert len(marks) >= 4, page
        for url, count, unit in marks[:: len(marks) // 12 + 1]:
            [query] = parse_qs(urlsplit(html.unescape(url)).query)["q"]
            assert count_assets(project, query, unit) == int(count), (kind, query)


def test_the_class_balance_of_a_live_set_counts_all_its_objects(project, browser):
    page = browser.get("/projects/local/dashboards/chart/", {"kind": "classes", "q": 'object(label = "p")'}).text
    assert [int(count) for _, count, _ in _MARK.findall(page)][1] > 0
    assert count_assets(project, 'in_set("with-p")', "object") == count_assets(
        project, '(object(label = "p") or speed > 15) and object()', "object"
    )


@pytest.mark.parametrize("query", ["", 'in_set("with-p")', 'speed > 3 and object(source = "model")'])
def test_a_sidebar_value_opens_exactly_what_it_counts(project, browser, query):
    def count_after(panel, unit, **edit):
        page = browser.get("/projects/local/", {"q": query, "f": "", "field": panel.name, **edit})
        return page.context["counts"][unit]

    refresh(project.pk)
    for panel in panels_of(project, query, ("kind", "tags", "mixed", "speed", "day", "object.label", "object.pose")):
        for row in panel.rows:
            assert count_after(panel, panel.unit, edit="toggle", value=row["literal"]) == row["count"]
        for entry in panel.bins[::4] if not panel.chosen else ():
            ends = {side: entry[f"exact_{side}"] for side in ("start", "end")}
            assert count_after(panel, panel.unit, edit="range", **ends) == entry["count"]
        if not panel.chosen:
            unit = "asset" if panel.name == "object.label" else panel.unit
            assert count_after(panel, unit, edit="missing") == panel.missing


@pytest.mark.parametrize(
    "path",
    [
        "?q=%00&sort=nothing",
        "facets/?f=%00&f=`&f=object.",
        "?at=-1&mode=x",
        "?at=99999999999999999999999&sort=-nothing",
        "?edit=toggle&field=kind&value={}",
        "?edit=toggle&field=kind&value=1e999",
        "?edit=range&field=day&start=yesterday",
        "?cursor=x",
        "facet/?field=nothing&limit=x",
        "fields/?typed=%00",
        "sets/?page=99&name=%25",
        "jobs/?state=x&page=x",
        "jobs/99999999999999999999999/",
        "dashboards/default/?set=nothing&q=(",
        "dashboards/default/?set=slow@v9",
        "dashboards/chart/?kind=pie",
        "dashboards/chart/?kind=map&field=kind",
        "dashboards/chart/?kind=time&field=speed&set=nothing",
        "dashboards/chart/?kind=classes&label_source=nothing",
    ],
)
def test_an_address_that_was_tampered_with_is_no_server_error(browser, path):
    assert browser.get(f"/projects/local/{path}").status_code in (200, 400, 404)
