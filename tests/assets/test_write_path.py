"""Assets, labels, the catalogue and the revision log, compared with a plain model of what writes should do."""

import importlib
import json
import random
from collections import Counter

import pytest
from django.apps import apps

from curation.assets.changes import AssetChange
from curation.assets.models import Labels
from curation.assets.services import find_asset, update_metadata
from curation.assets.writes import write_assets
from curation.indexing.services import add_unprobed
from curation.sets.services import create_set
from scenebox.errors import NotFound
from tests.support import oracle


def walk(path, value, list_depth=0):
    """Yield the path, type and list depth of a value and of everything inside it."""
    if value is None:
        yield path, "null", list_depth
    elif isinstance(value, list):
        for item in value or [None]:
            yield from walk(path, item, list_depth + 1)
    elif isinstance(value, dict):
        yield path, "object", list_depth
        for key, item in value.items():
            yield from walk(f"{path}.{key}", item, list_depth)
    elif isinstance(value, str):
        yield path, "date" if oracle.parse_date(value) else "string", list_depth
    else:
        yield path, {bool: "boolean", int: "integer", float: "float"}[type(value)], list_depth


def summarize(annotations):
    """Return the parts of the annotations that their author gave, with the geometry and confidence as floats."""
    return [
        {
            "label": annotation["label"],
            "confidence": None if annotation["confidence"] is None else float(annotation["confidence"]),
            "bbox": list(map(float, annotation.get("bbox", []))),
            "attributes": annotation["attributes"],
        }
        for annotation in annotations
    ]


def as_text(value):
    """Return JSON text, in which 1, 1.0 and true differ as they do not in Python."""
    return json.dumps(value, sort_keys=True)


class PlainProject:
    """Keeps assets in dictionaries by the rules of docs/data-model.md. It uses none of the server's code."""

    def __init__(self):
        self.assets = {}
        self.log = []
        self.list_depths = Counter()

    def add(self, records, ids):
        before = self._freeze()
        for record, asset_id in zip(records, ids, strict=True):
            uri, name = record["uri"], record["uri"].rpartition("/")[2]
            own = {"id": asset_id, "type": "image", "uri": uri, "path": name, "name": name, "folder": "source"}
            asset = self.assets.setdefault(uri, {"metadata": {"asset": own | {"tags": []}}, "labels": {}})
            assert asset["metadata"]["asset"]["id"] == asset_id
            asset["metadata"].update(record["metadata"])
            if record["annotations"] == []:
                asset["labels"]["ground_truth"] = []
            for source in {annotation["source"] for annotation in record["annotations"] or []}:
                asset["labels"][source] = summarize(a for a in record["annotations"] if a["source"] == source)
        self._log_changes(before)

    def update(self, uri, values, remove):
        before = self._freeze()
        self.assets[uri]["metadata"].update(values)
        for key in remove:
            self.assets[uri]["metadata"].pop(key, None)
        self._log_changes(before)

    def drop_labels(self, uri, source):
        before = self._freeze()
        self.assets[uri]["labels"].pop(source, None)
        self._log_changes(before)

    def get_id(self, uri):
        return self.assets[uri]["metadata"]["asset"]["id"]

    def count_fields(self):
        counts = Counter(("label_source", name, "string") for asset in self.assets.values() for name in asset["labels"])
        for scope, fields in self._walk_documents():
            counts.update({(scope, path, type_name) for path, type_name, _ in fields})
            counts.update({(scope, path, "any") for path, type_name, _ in fields if type_name != "null"})
        return dict(counts)

    def _walk_documents(self):
        for asset in self.assets.values():
            attributes = [("attribute", a["attributes"]) for group in asset["labels"].values() for a in group]
            for scope, document in [("metadata", asset["metadata"]), *attributes]:
                yield scope, [field for key, value in document.items() for field in walk(key, value)]

    def _freeze(self):
        return {uri: as_text(asset) for uri, asset in self.assets.items()}

    def _log_changes(self, before):
        changed = [int(self.get_id(uri)) for uri, text in self._freeze().items() if before.get(uri) != text]
        if changed:
            self.log.append((len(self.log) + 1, sorted(changed)))
        for scope, fields in self._walk_documents():
            for path, type_name, list_depth in fields:
                self.list_depths[scope, path, type_name] = max(list_depth, self.list_depths[scope, path, type_name])


def assert_same(project, model):
    stored = {asset.uri: {"metadata": asset.metadata, "labels": {}} for asset in project.assets.all()}
    for row in Labels.objects.filter(asset__project=project).select_related("asset"):
        stored[row.asset.uri]["labels"][row.source] = summarize(row.annotations)
    assert {uri: as_text(asset) for uri, asset in stored.items()} == {
        uri: as_text(asset) for uri, asset in model.assets.items()
    }
    fields = {(field.scope, field.path, field.type): field for field in project.fields.all()}
    assert {key: field.count for key, field in fields.items() if field.count} == model.count_fields()
    assert +Counter({key: field.list_depth for key, field in fields.items()}) == +model.list_depths
    log = project.revisions.order_by("number").values_list("number", "asset_ids")
    assert [(number, sorted(ids)) for number, ids in log] == model.log


def test_any_edits_leave_what_a_plain_model_holds(project, tmp_path):
    model, rng = PlainProject(), random.Random(0)
    for seed in range(4):
        records = enumerate(oracle.random_records(seed, 30 + 5 * seed))
        records = [{"uri": f"{tmp_path}/source/{n}.jpg", **record} for n, record in records]
        for batch in (records, rng.sample(records, 10)):  # The second batch changes nothing.
            model.add(batch, add_unprobed(project, batch)["ids"])
            assert_same(project, model)
        for uri in rng.sample(sorted(model.assets), 5):
            values, remove = {"b": rng.choice(oracle.SCALARS)}, rng.choice([[], ["a", "nested"], ["absent"]])
            update_metadata(find_asset(project, model.get_id(uri)), values, remove)
            model.update(uri, values, remove)
            write_assets(project, [AssetChange(uri, drop=["model"])])
            model.drop_labels(uri, "model")
        assert_same(project, model)

    # The migration that added the totals must count them in the same way.
    project.fields.filter(type="any").delete()
    importlib.import_module("curation.assets.migrations.0002_stamps_and_totals").count_totals(apps, None)
    assert_same(project, model)


def test_values_that_python_takes_for_equal_are_still_changes(project, tmp_path):
    model = PlainProject()
    for value in (1, True, 1.0, 1.0, [1], 1):
        records = [{"uri": f"{tmp_path}/source/a.jpg", "metadata": {"a": value}, "annotations": None}]
        model.add(records, add_unprobed(project, records)["ids"])
        assert_same(project, model)
    assert project.revisions.count() == 5


def test_a_write_with_one_bad_change_writes_nothing(project, tmp_path):
    model = PlainProject()
    records = [{"uri": f"{tmp_path}/source/a.jpg", "metadata": {"a": 1}, "annotations": []}]
    model.add(records, add_unprobed(project, records)["ids"])
    changes = [AssetChange(f"{tmp_path}/source/{name}", metadata={"a": "new"}) for name in ("a.jpg", "unknown.jpg")]
    with pytest.raises(NotFound, match=r"unknown\.jpg"):
        write_assets(project, changes)
    assert_same(project, model)


def test_each_change_takes_the_next_revision_and_a_repeat_takes_none(project, tmp_path):
    records = [{"uri": f"{tmp_path}/source/{n}.jpg", "annotations": [{"label": "cat"}]} for n in range(3)]
    ids = list(map(int, add_unprobed(project, records)["ids"]))
    add_unprobed(project, records)
    records[1]["annotations"] = []
    add_unprobed(project, records)
    asset_set = create_set(project, None, "s", query="")
    log = project.revisions.order_by("number").values_list("number", "asset_ids", "changed_set")
    assert list(log) == [(1, ids, None), (2, [ids[1]], None), (3, ids, asset_set.pk)]
