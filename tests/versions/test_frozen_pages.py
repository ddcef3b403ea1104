"""The grid, the viewer and dashboards show a version as it was frozen."""

import html
import io
import re

import pytest
from django.contrib.auth.models import User
from PIL import Image

from curation.core.pages import REFUSAL_HEADER
from curation.query.columnar import versions as cache
from curation.query.services import matching_ids
from curation.sets import snapshots
from curation.sets.members import add_members
from curation.sets.services import create_set
from curation.trash.assets import move_assets
from tests.support.images import write_image
from tests.support.queries import add_records
from tests.versions.helpers import add_files, committed, work

_PAGES = "/projects/local/"
_HTMX = {"HX-Request": "true"}
CAT = {"label": "cat", "bbox": [1, 1, 5, 5]}


@pytest.fixture
def ids(transactional_db, project, client, tmp_path, monkeypatch):
    """Commit three cats as all@v1. Then the first two become dogs, and the third goes to the trash."""
    monkeypatch.setattr(snapshots, "_ROWS_PER_GROUP", 1)
    ids = add_files(project, tmp_path, range(3), annotations=[CAT], metadata={"old": 1})
    committed(project, create_set(project, None, "all", ""))
    add_records(project, [(number, {"annotations": [CAT | {"label": "dog"}]}) for number in range(2)])
    move_assets(project, ids[2:], trashed=True)
    client.force_login(User.objects.create(username="admin", is_superuser=True))
    return ids


def get_links(page, attribute):
    return [html.unescape(link) for link in re.findall(rf'{attribute}="({_PAGES}[^"]+)"', page.text)]


@pytest.mark.slow
def test_a_versions_chart_counts_frozen_labels_and_opens_the_frozen_grid(client, ids):
    chart = client.get(f"{_PAGES}dashboards/chart/", {"set": "all@v1", "compare": "all", "kind": "classes"})
    assert "cat: 3 objects, 100% of all@v1" in chart.text
    assert "dog: 2 objects, 100% of all" in chart.text
    grid = client.get(next(link for link in get_links(chart, "href") if "version=" in link and "cat" in link))
    assert 'data-count="3"' in grid.text
    assert "as it was frozen" in grid.text
    crops = client.get(_PAGES, {"version": "all@v1", "mode": "objects"})
    for link in get_links(grid, "img src") + get_links(crops, "img src"):
        assert Image.open(io.BytesIO(client.get(link).content)).format == "JPEG"
    dashboard = client.get(f"{_PAGES}dashboards/default/", {"set": "all@v1"})
    assert "sec.count(query, version=version)" in dashboard.text


def test_a_selection_in_a_version_can_be_saved_but_not_edited(project, client, ids):
    selection = {"version": "all@v1", "q": 'object(label = "cat")', "all": "1", "count": 3}
    client.post(f"{_PAGES}save-set/", selection | {"name": "cats"}, headers=_HTMX)
    assert matching_ids(project, 'in_set("cats")').tolist() == ids[:2]
    for path, data in (("save-set/", {"name": "live", "kind": "live"}), ("dialogs/tag/", {}), ("dialogs/export/", {})):
        response = client.post(_PAGES + path, selection | data, headers=_HTMX)
        assert REFUSAL_HEADER in response.headers
        assert "cannot be done in all@v1" in response.text
    assert client.get(_PAGES, {"version": "all@v9"}).status_code == 404
    assert client.get(_PAGES, {"version": "\0"}).status_code == 400
    assert client.get(f"{_PAGES}assets/{ids[2] + 1}/thumbnail", {"version": "all@v1"}).status_code == 404


def test_a_page_reloads_itself_until_a_large_version_is_ready(client, ids, monkeypatch):
    monkeypatch.setattr(cache, "_ASSETS_PER_PART", 2)
    monkeypatch.setattr("curation.query.columnar.building._BUILD_SECONDS", 0)
    assert "66% is done" in client.get(_PAGES, {"version": "all@v1"}).text
    assert 'data-count="3"' in client.get(_PAGES, {"version": "all@v1"}).text


@pytest.mark.slow
def test_an_annotation_that_keeps_its_id_gets_a_new_crop_and_stands_out_as_changed(project, client, ids, tmp_path):
    def get_crop_link():
        return get_links(client.get(_PAGES, {"mode": "objects"}), "img src")[-1]

    write_image(tmp_path / "source" / "9.jpg", 9, (400, 300))
    [added] = add_records(project, [(9, {"annotations": [CAT]})])
    add_members(project.sets.get(), ids=[str(added)])
    committed(project, project.sets.get())
    before = get_crop_link()
    [annotation] = project.assets.get(pk=added).labels.get().annotations
    add_records(project, [(9, {"annotations": [annotation | {"bbox": [300, 200, 6, 6]}]})])
    assert get_crop_link() != before
    assert get_crop_link().partition("?")[0] == before.partition("?")[0]

    committed(project, project.sets.get())
    client.get(f"{_PAGES}sets/all@v3/changes/")
    work()
    assert client.get(f"{_PAGES}sets/all@v3/changes/").text.count("shape box match") == 2
