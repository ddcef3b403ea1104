"""What the pages say about a commit, and about the changes between two versions."""

import pytest

from curation.sets.services import create_set
from curation.versions.descriptions import describe_changes
from tests.support.callers import signed_in, user
from tests.support.queries import add_records
from tests.versions.helpers import add_files, committed, work

_SET = "/projects/local/sets/all"
_CAR = {"label": "car", "bbox": [2, 2, 20, 10]}


@pytest.fixture
def client(transactional_db, project, tmp_path):
    """Commit the set "all" twice, with a box moved in between, and return a curator's client."""
    add_files(project, tmp_path, [0], annotations=[_CAR])
    asset_set = create_set(project, None, "all", "")
    committed(project, asset_set)
    add_records(project, [(0, {"annotations": [_CAR | {"bbox": [5, 2, 20, 10]}]})])
    committed(project, asset_set)
    return signed_in(user(project, "curator"))


@pytest.mark.slow
def test_changes_go_from_old_to_new_however_the_versions_are_named(client):
    client.get(f"{_SET}@v1/changes/")
    work()
    for version, typed in (("v1", ""), ("v2", ""), ("v1", "v2"), ("v1", " 2"), ("v2", "V1"), ("v1", "all")):
        page = client.get(f"{_SET}@{version}/changes/", {"from": typed})
        assert (str(page.context["old"]), str(page.context["version"])) == ("all@v1", "all@v2")
        assert "The box “car” moved 3 px right." in page.text
    mistake = client.get(f"{_SET}@v1/changes/", {"from": "v9"})
    assert mistake.status_code == 200 and "The newest is all@v2" in mistake.text
    assert "That is the same version" in client.get(f"{_SET}@v1/changes/", {"from": "v1"}).text


@pytest.mark.slow
def test_committing_an_unchanged_set_says_so(project, client):
    def commit():
        address = client.post(f"{_SET}/pack/", {"message": "My note"}).url
        work()
        return client.get(address).text

    page = commit()
    assert "Nothing has changed since v2" in page and "“My note”, was not kept" in page
    add_records(project, [(0, {"metadata": {"speed": 1}})])
    assert "Nothing has changed" not in commit()


@pytest.mark.parametrize(
    ("edit", "sentences"),
    [
        ({"bbox": [1.5, 0, 20, 10]}, ["The box “car” moved 0.5 px left and 2 px up."]),
        ({"bbox": [2, 2, 23, 10]}, ["The box “car” was resized from 20 × 10 to 23 × 10 px."]),
        ({"label": "bus", "attributes": {"age": 3}}, ["The box “car” became “bus”, and got the age 3."]),
        ({"id": "b", "bbox": [50, 50, 5, 5]}, ["The box “car” was added.", "The box “car” was removed."]),
        ({}, []),
    ],
)
def test_each_edit_of_an_annotation_has_words(edit, sentences):
    box = _CAR | {"id": "a", "type": "box", "source": "ground_truth", "confidence": None, "attributes": {}}
    sample = {"metadata": {"asset": {}}, "labelled": ["ground_truth"]}
    assert describe_changes(sample | {"annotations": [box]}, sample | {"annotations": [box | edit]}) == sentences
