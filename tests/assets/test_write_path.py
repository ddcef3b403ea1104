"""The catalogue and the revision log, which every write keeps."""

import importlib
from collections import Counter

from django.apps import apps

from curation.assets.fields import fields_of, shape_of
from curation.assets.services import describe_assets, find_asset, update_metadata
from curation.indexing.services import add_unprobed
from curation.sets.services import create_set
from tests.support import oracle


def test_the_catalogue_equals_a_recount_after_any_edits(project, tmp_path):
    for seed in range(4):
        records = enumerate(oracle.random_records(seed, 30 + 5 * seed))
        ids = add_unprobed(project, [{"uri": f"{tmp_path}/source/{n}.jpg", **record} for n, record in records])["ids"]
        update_metadata(find_asset(project, ids[seed]), {}, remove=["a", "nested"])

    recount = Counter()
    for asset in describe_assets(list(map(int, ids))):
        attributes = [("attribute", annotation["attributes"]) for annotation in asset["annotations"]]
        for scope, document in [("metadata", asset["metadata"]), *attributes]:
            found = fields_of(shape_of(document))
            recount.update((scope, *field) for field in found)
            recount.update({(scope, path, "any") for path, _ in found if oracle.values_at(document, path.split("."))})

    def kept():
        fields = project.fields.exclude(scope="label_source").exclude(count=0)
        return {(field.scope, field.path, field.type): field.count for field in fields}

    assert kept() == recount
    project.fields.filter(type="any").delete()
    importlib.import_module("curation.assets.migrations.0002_stamps_and_totals").count_totals(apps, None)
    assert kept() == recount


def test_each_change_takes_the_next_revision_and_a_repeat_takes_none(project, tmp_path):
    records = [{"uri": f"{tmp_path}/source/{n}.jpg", "annotations": [{"label": "cat"}]} for n in range(3)]
    ids = list(map(int, add_unprobed(project, records)["ids"]))
    add_unprobed(project, records)
    records[1]["annotations"] = []
    add_unprobed(project, records)
    asset_set = create_set(project, None, "s", query="")
    log = project.revisions.order_by("number").values_list("number", "asset_ids", "changed_set")
    assert list(log) == [(1, ids, None), (2, [ids[1]], None), (3, ids, asset_set.pk)]
