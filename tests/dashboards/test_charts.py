"""Each number in a chart is the number of matches that a click on it opens."""

import csv
import html
import io
import re
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest

from curation.query.columnar.compaction import refresh_cache
from curation.query.selections import selection_query
from curation.query.services import count_assets, find_members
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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    "query", ["object(pose = 1)", 'object(label = "p") or speed > 9', "objects(pose = 2) >= 1 and show_predictions()"]
)
def test_a_mark_opens_the_same_objects_when_the_query_is_about_objects(project, varied_client, query):
    def draw(kind):
        return varied_client.get("/projects/local/dashboards/chart/", {"kind": kind, "q": query, "set": "slow"})

    [(_, figures)] = draw("counts").context["figures_by_series"]
    marks = [(url, int(count)) for kind in ("classes", "sizes") for url, count, _ in _MARK.findall(draw(kind).text)]
    assert len(marks) > 4
    for url, count in [*marks, (figures[1].url, figures[1].value)]:
        [opened] = parse_qs(urlsplit(html.unescape(url)).query)["q"]
        assert count_assets(project, opened, "object") == count, opened


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "fields"), [("counts", []), *_CHARTS[::2], ("map", ["lat", "lon"]), ("sizes", [])])
def test_the_downloads_have_the_charts_figures(varied_client, kind, fields):
    chart = {"set": "with-p", "compare": "slow", "kind": kind, "field": fields, "title": "A <title>"}
    drawn = [mark[1] for mark in _MARK.findall(varied_client.get("/projects/local/dashboards/chart/", chart).text)]
    header, *rows = read_csv(download(varied_client, "csv", **chart))
    picture = ElementTree.fromstring(download(varied_client, "svg", **chart).content)
    title, *tips = (element.text for element in picture.iterfind(".//{*}title"))
    assert title == "A <title>"
    assert {row[0] for row in rows} == {"with-p", "slow"} and {len(row) for row in rows} == {len(header)}
    if kind == "counts":
        assert rows[0][1] in picture.itertext()
        return
    assert sorted(row[-2] for row in rows if row[-2] != "0") == sorted(count for count in drawn if count != "0")
    in_picture = [re.search(r": (\d+) (asset|object)", tip)[1] for tip in tips if not tip.startswith("Missing")]
    assert sorted(count for count in in_picture if count != "0") == sorted(
        row[-2] for row in rows if row[-2] != "0" and any(row[1:-2])
    )


def download(client, format, **chart):
    return client.get("/projects/local/dashboards/chart/download/", chart | {"format": format})


def read_csv(response):
    return list(csv.reader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


def test_users_text_stays_text_in_the_downloads(project, varied_client):
    values = ["=1+1", "@SUM(A1)", "007", "-2+3", "<script>\x01é", -4]
    add_records(project, [(number, {"metadata": {"=odd": value}}) for number, value in enumerate(values)])
    chart = {"kind": "bars", "field": "`=odd`", "title": '../"Größe"\r\n'}
    table = download(varied_client, "csv", **chart)
    assert table["Content-Disposition"] == "attachment; filename*=utf-8''gr%C3%B6%C3%9Fe.csv"
    header, *rows = read_csv(table)
    assert header == ["set", "'=odd", "assets", "share"]
    assert {row[1] for row in rows} == {"'=1+1", "'@SUM(A1)", "'007", "'-2+3", "<script>\x01é", "-4", ""}
    picture = ElementTree.fromstring(download(varied_client, "svg", **chart).content)
    assert "<script> é" in picture.itertext()
    assert {element.tag.partition("}")[2] for element in picture.iter()} == {"svg", "title", "rect", "text"}


def test_a_table_has_the_values_for_which_the_chart_has_no_room(project, varied_client):
    add_records(project, [(number, {"metadata": {"city": f"city {number}"}}) for number in range(50)])
    assert len(read_csv(download(varied_client, "csv", kind="bars", field="city"))) == 51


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
        "dashboards/chart/download/?kind=bars&field=kind&format=pdf",
        "dashboards/chart/download/?kind=map&field=lat&field=lon&q=speed>99&format=svg",
        "dashboards/chart/download/?kind=classes&q=speed>99&format=csv",
        "dashboards/chart/?kind=map&field=kind",
        "dashboards/chart/?kind=time&field=speed&set=nothing",
        "dashboards/chart/?kind=classes&label_source=nothing",
    ],
)
def test_a_faulty_address_is_no_server_error(varied_client, path):
    assert varied_client.get(f"/projects/local/{path}").status_code in (200, 400, 404)


def test_a_selection_of_objects_only_chooses_assets(project, varied_client):
    chosen = selection_query(project, find_members(project, "object(pose = 1)", "object"), "object")
    page = varied_client.get("/projects/local/dashboards/chart/", {"kind": "classes", "q": chosen}).text
    opened = [
        (parse_qs(urlsplit(html.unescape(url)).query)["q"][0], int(count)) for url, count, _ in _MARK.findall(page)
    ]
    assert [count_assets(project, query, "object") for query, _ in opened] == [count for _, count in opened] != []
