"""Tests that the labeling pages refuse bad input, and change nothing when they do."""

import pytest
from django.contrib.auth.models import User

from curation.labeling import services
from curation.labeling.models import Item, Round, VendorAccount
from curation.labeling.schemas import clean_schema
from curation.sets.services import create_set
from tests.support.images import write_image
from tests.support.queries import add_records
from tests.support.vendors.base import KEY

NOWHERE = "http://127.0.0.1:9"


@pytest.fixture
def round_(project, client, tmp_path):
    """A round of one image whose sending job has not run. `client` is signed in as a superuser."""
    write_image(tmp_path / "source" / "0.jpg")
    add_records(project, [(0, {})])
    create_set(project, None, "all", "")
    account = VendorAccount(project=project, name="vendor", vendor="segments", url=NOWHERE)
    services.save_account(account, KEY, "", "http://testserver")
    schema = services.save_schema(project, "cars", clean_schema({"box": ["car"]}))
    client.force_login(User.objects.create_superuser("root"))
    return services.send_set(None, "all", account, schema, "", "ground_truth")


def read_rows(project):
    tables = (project.vendor_accounts, project.label_schemas, Round.objects, Item.objects)
    return [list(table.values()) for table in tables]


@pytest.mark.parametrize(
    ("method", "path", "data", "words"),
    [
        ("get", "", {"page": "two"}, "Page: Enter a whole number"),
        ("get", "1/", {"page": "0"}, "Page: Ensure this value"),
        ("get", "1/", {"only": "finished"}, "Only: Select a valid choice"),
        ("get", "account/", {"account": "a\0"}, "Account: Null characters"),
        ("get", "schema/", {"schema": "a\0"}, "Schema: Null characters"),
        ("post", "account/save/", {"name": "new", "vendor": "acme", "secret": KEY, "url": NOWHERE}, "Vendor: "),
        ("post", "schema/save/", {"name": "new", "box": "a\0"}, "Boxes: Null characters"),
        ("post", "sets/all/send/", {"account": "vendor", "schema": "cars", "target": ""}, "Target: This field"),
        ("post", "1/links/", {"revoked": "maybe"}, "Revoked: Must be a valid boolean"),
        ("post", "1/cancel/", {"force": "maybe"}, "Force: Must be a valid boolean"),
        ("post", "1/review/{asset_id}/decide/", {"verdict": "maybe"}, "Verdict: "),
    ],
)
def test_a_bad_value_is_named_and_changes_nothing(project, client, round_, method, path, data, words):
    url = f"/projects/{project.name}/labeling/{path.format(asset_id=round_.items.get().asset_id)}"
    before = read_rows(project)
    response = getattr(client, method)(url, data, headers={"HX-Request": "true"})
    assert "SceneBox-Refusal" in response.headers
    assert words in response.text
    assert read_rows(project) == before


def test_the_buttons_and_checkboxes_of_a_round_are_read(project, client, round_):
    url = f"/projects/{project.name}/labeling/1/"
    for value, is_revoked in (("true", True), ("false", False)):
        client.post(f"{url}links/", {"revoked": value})
        assert Round.objects.get().links_revoked is is_revoked
    for data, state in (({}, "cancelling"), ({"force": "on"}, "cancelled")):
        client.post(f"{url}cancel/", data)
        assert Round.objects.get().state == state


def test_an_account_and_a_schema_are_deleted_without_their_other_fields(project, client, round_):
    round_.delete()
    client.post(f"/projects/{project.name}/labeling/account/save/", {"account": "vendor", "remove": "1"})
    client.post(f"/projects/{project.name}/labeling/schema/save/", {"schema": "cars", "remove": "1"})
    assert read_rows(project) == [[], [], [], []]
