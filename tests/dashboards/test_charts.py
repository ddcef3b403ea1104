"""Each number in a chart is the number of matches that a click on it opens."""

import html
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from curation.query.columnar.compaction import refresh_cache
from curation.query.services import count_assets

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


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_mark_opens_exactly_what_it_counts(project, varied_client, has_cache):
    if has_cache:
        refresh_cache(project.pk)
    scope = {"set": "with-p", "compare": "slow", "q": 'kind = "a" or speed > 0', "label_source": "model"}
    for kind, fields in _CHARTS:
        page = varied_client.get("/projects/local/dashboards/chart/", scope | {"kind": kind, "field": fields}).text
        marks = _MARK.findall(page)
        assert len(marks) >= 4, page
        for url, count, unit in marks[:: len(marks) // 12 + 1]:
            [query] = parse_qs(urlsplit(html.unescape(url)).query)["q"]
            assert count_assets(project, query, unit) == int(count), (kind, query)


def test_the_class_balance_of_a_live_set_counts_all_its_objects(project, varied_client):
    page = varied_client.get("/projects/local/dashboards/chart/", {"kind": "classes", "q": 'object(label = "p")'}).text
    assert [int(count) for _, count, _ in _MARK.findall(page)][1] > 0
    assert count_assets(project, 'in_set("with-p")', "object") == count_assets(
        project, '(object(label = "p") or speed > 15) and object()', "object"
    )


@pytest.mark.parametrize(
    "path",
    [
        "dashboards/default/?set=nothing&q=(",
        "dashboards/default/?set=slow@v9",
        "dashboards/chart/?kind=pie",
        "dashboards/chart/?kind=map&field=kind",
        "dashboards/chart/?kind=time&field=speed&set=nothing",
        "dashboards/chart/?kind=classes&label_source=nothing",
    ],
)
def test_a_faulty_address_is_no_server_error(varied_client, path):
    assert varied_client.get(f"/projects/local/{path}").status_code in (200, 400, 404)
