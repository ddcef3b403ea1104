"""Views of the grid that are saved under a name."""

from urllib.parse import parse_qs, urlsplit

import pytest

from curation.browse import services
from curation.sets.services import create_set, delete_set, rename_set
from curation.trash.dependants import find_set_dependants
from scenebox import Conflict, InvalidInput, NotFound, QueryError
from tests.support.callers import signed_in, user
from tests.support.pages import add_scenes
from tests.support.queries import add_records, list_matches


def test_the_client_saves_lists_replaces_renames_and_deletes_views(sec, tmp_path):
    add_scenes(sec, tmp_path, 2)
    saved = sec.save_view("Fast / wet", "speed > 0", sort="-speed", mode="objects", f="weather", size=None)
    wanted = {"name": "Fast / wet", "query": "speed > 0", "sort": "-speed", "mode": "objects", "f": ["weather"]}
    assert wanted.items() <= saved.items()
    assert sec.views() == [saved] == [sec.view("Fast / wet")]
    with pytest.raises(Conflict, match="already"):
        sec.save_view("Fast / wet")
    replaced = sec.save_view("Fast / wet", text="a dog", replace=True)
    assert (replaced["url"], replaced["query"], replaced["text"], "sort" in replaced) == (
        saved["url"],
        "",
        "a dog",
        False,
    )

    sec.save_view("other")
    with pytest.raises(Conflict, match="already"):
        sec.rename_view("other", "Fast / wet")
    sec.rename_view("Fast / wet", "dogs")
    sec.delete_view("other")
    assert [(view["name"], view["url"]) for view in sec.views()] == [("dogs", saved["url"])]
    with pytest.raises(NotFound, match="no view named 'other'"):
        sec.delete_view("other")

    for error, message, options in [
        (QueryError, "sped", {"query": "sped > 0"}),
        (QueryError, "sped", {"sort": "sped"}),
        (QueryError, "no selection", {"lasso": 10**9}),
        (NotFound, "train", {"version": "train@v1"}),
        (InvalidInput, "no such field", {"order": "speed"}),
        (InvalidInput, "only one of sort and text", {"sort": "speed", "text": "a dog"}),
        (InvalidInput, "too long", {"query": f'city = "{"x" * 8_000}"'}),
    ]:
        with pytest.raises(error, match=message):
            sec.save_view("faulty", **options)
    assert len(sec.views()) == 1


def test_a_page_saves_the_address_without_the_position_and_its_link_leads_back(project):
    add_records(project, [(0, {"metadata": {"speed": 1}})])
    curator = signed_in(user(project, "curator"))
    address = {
        "q": "speed > 0",
        "mode": "objects",
        "sort": "-speed",
        "f": "",
        "size": "200",
        "plain": "1",
        "panel": "map",
    }
    curator.post("/projects/local/views/save/", address | {"name": "fast", "at": "7", "asset": "1"})
    opened = signed_in(user(project, "viewer")).get(f"/projects/local/views/{project.saved_views.get().pk}/")
    assert parse_qs(urlsplit(opened.url).query, keep_blank_values=True) == {
        name: [text] for name, text in address.items()
    }


def test_a_view_stays_on_its_set_whatever_becomes_of_the_names(project):
    ids = add_records(project, [(n, {"metadata": {"n": n}}) for n in range(2)])
    first = create_set(project, None, "first", "n = 0")
    rename_set(first, "train")
    view = services.save_view(project, None, "mine", 'in_set("train")', "", {})
    project.saved_views.create(name="frozen", version="train@v1")
    assert [group.title for group in find_set_dependants(first)] == ["Saved views"]

    rename_set(first, "old")
    create_set(project, None, "train", "n = 1")
    view.refresh_from_db()
    assert list_matches(project, view.query) == ids[:1]
    assert project.saved_views.get(name="frozen").version == "first@v1"

    delete_set(first)
    create_set(project, None, "first", "n = 1")
    view.refresh_from_db()
    with pytest.raises(QueryError, match="has been deleted"):
        list_matches(project, view.query)
