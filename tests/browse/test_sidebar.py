"""The sidebar's ranges, the values that it leaves out, and the fields that it shows unasked."""

import pytest

from curation.browse.sidebar import FilterEdit, build_panels, edit_query
from curation.query.services import count_assets
from tests.support.callers import signed_in, user
from tests.support.queries import add_records


@pytest.mark.parametrize(
    ("field", "start", "end", "count"),
    [
        ("x", "2", "4", 5),
        ("x", "> 2", "< 4", 3),
        ("n", "2", "4", 3),
        ("day", "2024-06-02", "2024-06-02", 4),
        ("day", "", "2024-06-01 06:00", 2),
        ("day", "", "2024-06-02 00:00", 5),
    ],
)
def test_both_ends_of_a_range_count_and_are_shown_as_they_were_typed(project, field, start, end, count):
    days = [f"2024-06-{n // 4 + 1:02}T{n % 4 * 6:02}:00Z" for n in range(12)]
    add_records(project, enumerate({"metadata": {"x": n / 2, "n": n, "day": day}} for n, day in enumerate(days)))
    query = edit_query(project, "", FilterEdit("range", field, "", start, end))
    [panel] = build_panels(project, query, (field,))
    assert (count_assets(project, query), panel.start, panel.end) == (count, start, end)
    assert count_assets(project, edit_query(project, query, FilterEdit("range", "day", "", "", "9999-12-31"))) >= count


@pytest.mark.parametrize("field", ["kind", "tags", "object.label"])
def test_a_value_that_is_left_out_keeps_its_row(project, varied_client, field):
    def click(query, action, row):
        return edit_query(project, query, FilterEdit(action, field, row["literal"], "", ""))

    def get_rows(query):
        return build_panels(project, query, (field,))[0].rows

    start = "speed > 0"
    first, second, *_ = before = get_rows(start)
    query = click(click(start, "toggle", first), "exclude", first)
    rows = get_rows(query)
    assert len(rows) == len(before)
    assert [(row["text"], row["count"]) for row in rows if row["is_excluded"]] == [(first["text"], first["count"])]
    assert not any(row["is_chosen"] for row in rows)
    unit = "object" if field == "object.label" else "asset"
    for row in (row for row in rows if not row["is_excluded"]):
        assert count_assets(project, click(query, "toggle", row), unit) == row["count"]

    both = click(query, "exclude", second)
    assert sum(row["is_excluded"] for row in get_rows(both)) == 2
    assert click(both, "toggle", second) == query
    assert click(query, "exclude", first) == click(both, "clear", first) == start


def test_each_dataset_shows_its_own_fields_without_rows_of_missing(project):
    def make_record(folder, number):
        metadata = {f"{folder}_{key}": ["a", "b"][number % 2] for key in "pqrstuv"}
        return {"uri": f"{project.sources.get().uri}/{folder}/{number}.jpg", "metadata": metadata}

    sizes = {"big": 12, "small": 5, "tiny": 3}
    add_records(project, enumerate(make_record(name, n) for name, size in sizes.items() for n in range(size)))
    client = signed_in(user(project, "viewer"))

    def list_datasets(query):
        response = client.get("/projects/local/facets/", {"q": query})
        assert 'class="value missing"' not in response.text
        names = [panel.name for panel in response.context["panels"]]
        assert names[0] == "asset.folder"
        return list(dict.fromkeys(name.partition("_")[0] for name in names if not name.startswith("asset.")))

    assert list_datasets("") == ["big", "small", "tiny"]
    assert list_datasets('asset.folder = "tiny"') == ["tiny"]
    assert list_datasets('asset.folder != "big"') == ["small", "tiny"]


def test_the_picker_lists_the_field_that_was_typed_first(project, monkeypatch):
    monkeypatch.setattr("curation.browse.views._FIELDS_OFFERED", 2)
    common = {"metadata": {"max_speed": 1, "speed_limit": 1, "unlabelled": 1}}
    add_records(project, enumerate([common, common, {"metadata": {"speed": 1}}]))
    client = signed_in(user(project, "viewer"))
    for typed, first in {"Speed": "speed", "label": "object.label", "object.width": "object.width"}.items():
        assert client.get("/projects/local/fields/", {"typed": typed}).context["fields"][0].name == first
