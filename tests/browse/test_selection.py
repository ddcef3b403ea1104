"""What the server makes of a selection of objects, among predictions, in a version and in an evaluation."""

import pytest

from curation.assets.label_sources import PREDICTIONS, claim_label_source
from curation.assets.services import describe_assets, find_asset
from curation.browse.selection import GridSelection
from curation.editing.annotations import delete_annotation
from curation.evaluation.services import start_evaluation
from curation.query.services import find_page
from curation.sets.services import create_set
from tests.support.callers import signed_in, user
from tests.versions.helpers import add_files, committed, work

CAT, DOG = {"label": "cat", "bbox": [2, 2, 10, 10]}, {"label": "dog", "bbox": [18, 8, 12, 12]}


@pytest.fixture
def tiles(project, tmp_path):
    """Return the ids of two assets' crops. Each asset has a cat, a dog and a predicted cat."""
    claim_label_source(project, "model", PREDICTIONS)
    ids = add_files(project, tmp_path, range(2), annotations=[CAT, DOG, CAT | {"source": "model", "confidence": 0.9}])
    return [f"{asset['id']}:{each['id']}" for asset in describe_assets(ids) for each in asset["annotations"]]


def list_selected(project, query, ids, is_all=False, version="", also=()):
    selection = GridSelection(project, query, ids, is_all, None, version, "object", also)
    page = find_page(project, selection.unit_query, 10, unit="object", describe=True, version=version)
    assert selection.members.size == len(page.results)
    return [f"{each['asset_id']}:{each['annotation']['id']}" for each in page.results]


def test_a_picked_prediction_stays_selected_and_hidden_ones_are_not_among_all(project, tiles):
    assert list_selected(project, "", [tiles[2], tiles[4]]) == [tiles[2], tiles[4]]
    assert list_selected(project, "", tiles[:2], is_all=True) == tiles[3:5]
    assert list_selected(project, 'object(label = "dog")', [], is_all=True, also=tiles[1:3]) == [*tiles[1:3], tiles[4]]

    fields = {"unit": "object", "all": 1, "ids": " ".join(tiles[:2]), "shown": 'object(label = "dog")'}
    viewer = signed_in(user(project, "viewer"))
    status = viewer.post("/projects/local/selection/", fields | {"tiles": " ".join(tiles)}).json()
    assert status == {"count": 2, "shown": 1, "tiles": tiles[3:5]}
    dialog = viewer.post("/projects/local/dialogs/export/", fields).text
    assert "Export 1 asset" in dialog


@pytest.mark.django_db(transaction=True)
def test_frozen_objects_can_be_selected_after_their_labels_have_gone(project, tiles):
    version = str(committed(project, create_set(project, None, "val", "")))
    start_evaluation(project, user(project, "curator"), version, "model", name="first")
    work()
    asset_id, annotation_id = tiles[1].split(":")
    delete_annotation(find_asset(project, asset_id), annotation_id)
    assert list_selected(project, "", tiles[:2]) == tiles[:1]
    assert list_selected(project, "", tiles[1:2], version=version) == tiles[1:2]
    misses = 'object(in_evaluation("first") and outcome = "fn")'
    assert list_selected(project, misses, tiles[1:3]) == tiles[1:3]
    assert list_selected(project, misses, tiles[4:5], is_all=True) == tiles[1:2]
