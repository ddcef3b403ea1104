"""The limits on conditions and on live sets, and the warning about a comparison of unlike types."""

import pytest
from django.urls import reverse

from curation.query.language.type_warnings import collect_warnings
from curation.query.services import count_assets
from curation.sets.lookup import members_query
from curation.sets.services import create_set, get_or_create_query_set
from scenebox import QueryError
from tests.support.callers import signed_in, user
from tests.support.queries import add_records


@pytest.fixture(autouse=True)
def assets(project):
    metadata = {"n": 1, "code": "7", "day": "2024-06-01", "ok": True, "mixed": [1, "a"], "none": None}
    add_records(project, enumerate([{"metadata": metadata, "annotations": [{"label": "car"}]}]))


def test_exactly_2000_conditions_are_allowed_also_in_a_live_set(project):
    query = " or ".join(["n = 1", 'object(label = "car")', *["n != 1"] * 1_998])
    live = create_set(project, None, "wide", query, live=True)
    assert count_assets(project, f"{members_query(live)} and show_predictions()") == 1
    for longer in (f"{query} or n = 2", f"{members_query(live)} or n = 2"):
        with pytest.raises(QueryError, match="more than 2,000 conditions"):
            count_assets(project, longer)


def test_eight_live_sets_nest_and_a_ninth_is_refused_when_it_is_made(project):
    query = "n = 1"
    for level in range(8):
        query = members_query(create_set(project, None, f"level-{level}", query, live=True))
    assert count_assets(project, members_query(get_or_create_query_set(project, query))) == 1
    with pytest.raises(QueryError, match="nested more than 8 deep"):
        create_set(project, None, "ninth", query, live=True)


def test_a_comparison_that_no_type_can_meet_warns(project):
    unlike = ['n > "600"', "code >= 3", 'code < "2024-01-01"', 'day >= "2024"', "ok = 1", 'n contains "1"']
    unlike += ['n not in ("1", true)', "object(label = 3)", "n > code", "day = code", "object(label = area)"]
    unlike += ["distance(1, 2) < 3", "distance(n, code, 1, 2) < 3", "distance(n, mixed, 1, 2) < 3"]
    alike = [
        "n > 0.5",
        'day contains "06"',
        'day < "2025-01-01"',
        'mixed = "b"',
        "none = 1",
        'n in ("1", 1)',
        "n in ()",
        "n = mixed",
        "n = none",
        "distance(n, n, 1, 2) < 3",
    ]
    for query in unlike + alike:
        with collect_warnings() as warnings:
            count_assets(project, query)
        assert len(warnings) == (query in unlike), query


def test_the_grid_shows_the_warning(project):
    page = signed_in(user(project, "viewer")).get(reverse("explore", args=[project.name]), {"q": 'n > "<b>"'})
    assert "holds only numbers, so no value can be compared with &quot;&lt;b&gt;&quot;" in page.text
