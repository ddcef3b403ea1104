"""Each number in the sidebar is the number of matches that a click on it opens."""

import pytest

from curation.browse.sidebar import build_panels
from curation.query.columnar.compaction import refresh_cache


@pytest.mark.slow
@pytest.mark.parametrize("query", ["", 'in_set("with-p")', 'speed > 3 and object(source = "model")'])
def test_a_sidebar_value_opens_exactly_what_it_counts(project, varied_client, query):
    def count_after(panel, unit, **edit):
        page = varied_client.get("/projects/local/", {"q": query, "f": "", "field": panel.name, **edit})
        return page.context["counts"][unit]

    refresh_cache(project.pk)
    for panel in build_panels(project, query, ("kind", "tags", "mixed", "speed", "day", "object.label", "object.pose")):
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
        'facets/?lists=[["kind",30,"\\u0000"]]',
        'facets/?lists=[["kind",0,""],7]',
        "facets/?lists=7",
        "facet/?field=nothing&limit=x",
        "fields/?typed=%00",
        "sets/?page=99&name=%25",
        "jobs/?state=x&page=x",
        "jobs/99999999999999999999999/",
    ],
)
def test_an_address_that_was_tampered_with_is_no_server_error(varied_client, path):
    assert varied_client.get(f"/projects/local/{path}").status_code in (200, 400, 404)
