"""Relabels, deletes, tags or sets an attribute on any number of objects, in a job that is one change."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.differences import is_same
from curation.assets.fields import format_path
from curation.assets.writes import write_assets
from curation.core.formatting import format_count
from curation.core.sql import execute, fetch_all, id_array
from curation.editing.annotations import relabel
from curation.editing.services import Edit, build_tag_edit, field_edit
from curation.formats.annotations import clean_name, normalize_label
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.keys import Members, object_key
from curation.query.language.fields import OBJECT_FIELDS
from curation.query.language.filters import get_evaluation_name
from curation.query.selections import load_selection, store_selection
from curation.query.services import find_listed_objects, find_members
from scenebox import jsontext
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

TAGS_ATTRIBUTE = "tags"
_OBJECTS_PER_CHUNK = 1_000


@dataclass(frozen=True)
class ObjectEdit:
    """One change to objects. It is stored in a job's parameters, so its attributes keep their names."""

    action: Literal["relabel", "delete", "tag", "untag", "set", "unset"]
    names: Sequence[str] = ()
    """These are the new label, or the tags, or the keys on the way to the attribute."""
    value_json: str = "null"

    def describe(self, count: int) -> str:
        objects, quoted = format_count(count, "object"), f"“{', '.join(self.names)}”"
        return {
            "relabel": f"Relabel {objects} as {quoted}",
            "delete": f"Delete {objects}",
            "tag": f"Tag {quoted} on {objects}",
            "untag": f"Untag {quoted} on {objects}",
            "set": f"Set {format_path(self.names)} on {objects}",
            "unset": f"Remove {format_path(self.names)} from {objects}",
        }[self.action]

    def apply(self, annotation: Annotation) -> Annotation | None:
        """Return an edited copy, or None for a deleted annotation. Raise `InvalidInput` if it cannot take the edit."""
        if self.action == "delete":
            return None
        if self.action == "relabel":
            return annotation if annotation["label"] == self.names[0] else relabel(annotation, self.names[0])
        attributes = copy.deepcopy(annotation["attributes"])
        if self.action in ("tag", "untag"):
            self._change_tags(attributes)
        else:
            Edit(self.action, self.names, self.value_json).change_field(attributes)
        return annotation | {"attributes": attributes}

    def _change_tags(self, attributes: dict[str, Any]) -> None:
        stored = attributes.get(TAGS_ATTRIBUTE)
        old = [] if stored is None else [stored] if isinstance(stored, str) else stored
        if not isinstance(old, list):
            raise InvalidInput(f"Its attribute {TAGS_ATTRIBUTE} is neither a text nor a list.")
        if self.action == "tag":
            new = old + [tag for tag in self.names if tag not in old]
        else:
            new = [tag for tag in old if tag not in self.names]
        if new != old:
            attributes[TAGS_ATTRIBUTE] = new
            if not new:
                del attributes[TAGS_ATTRIBUTE]


def build_relabel_edit(label: Any) -> ObjectEdit:
    return ObjectEdit("relabel", [clean_name(normalize_label(label), "label")])


def build_object_tag_edit(tags: Sequence[str], remove: bool = False) -> ObjectEdit:
    return ObjectEdit(**asdict(build_tag_edit(tags, remove)))


def build_attribute_edit(name: str, value: Any, remove: bool = False) -> ObjectEdit:
    """Return the edit that sets or removes an attribute, which is named as it is inside `object(…)`."""
    edit = field_edit(name, value, remove)
    keys = edit.names
    if len(keys) > 1 and keys[0] == "attributes":
        keys = keys[1:]
    elif (path := format_path(keys)) in OBJECT_FIELDS:
        raise InvalidInput(f"{path} is built into objects. For an attribute of that name, write attributes.{path}.")
    return ObjectEdit(edit.action, keys, edit.value_json)


def refuse_evaluation(query: str) -> None:
    if (name := get_evaluation_name(query)) is not None:
        raise InvalidInput(f"The objects of the evaluation “{name}” are frozen. Edit the labels that they came from.")


def resolve_objects(project: Project, query: str | None, ids: Sequence[Any] | None, exclude: Sequence[Any]) -> Members:
    """Return the objects that a caller names by exactly one of `query` and `ids`, without those in `exclude`."""
    if query is not None and ids is None:
        refuse_evaluation(query)
        objects = find_members(project, query, "object")
    elif ids is not None and query is None:
        objects = find_listed_objects(project, ids)
    else:
        raise InvalidInput("Give either a query or ids.")
    # A mistyped exception must not pass, or the object that it was meant to spare would be edited.
    return objects.without(find_listed_objects(project, exclude).keys) if exclude else objects


def start_object_edit(project: Project, user: User, objects: Members, edit: ObjectEdit) -> Job:
    """Start the job. The objects are settled now, because the edit may change what a query matches."""
    params = {"selection": store_selection(project, objects, "object"), "edit": asdict(edit)}
    return start_job(EDIT_OBJECTS, project, user, edit.describe(objects.size), params)


@job_step("plan_object_edit")
def plan_object_edit(lease: Lease) -> None:
    objects, _ = load_selection(lease.project, lease.params["selection"])
    lease.spawn(edit_objects, objects.in_batches(_OBJECTS_PER_CHUNK))
    lease.progress(total=objects.size)
    lease.count(updated=0, annotations=0)


@job_step("edit_objects")
def edit_objects(lease: Lease) -> None:
    edit, waiting = ObjectEdit(**lease.params["edit"]), set(lease.payload["keys"])
    ids = id_array(lease.payload["assets"])
    changes: dict[str, AssetChange] = {}
    with lease.finishing():
        # The labels are read once the assets are locked, so that an edit which held a lock is seen.
        execute("SELECT FROM assets_asset WHERE id = ANY(%s::bigint[]) ORDER BY id FOR NO KEY UPDATE", [ids])
        for asset_id, uri, source, text in fetch_all(
            """
            SELECT asset_id, uri, source, annotations::text
            FROM assets_labels JOIN assets_asset AS asset ON asset.id = asset_id WHERE asset_id = ANY(%s::bigint[])
            """,
            [ids],
        ):
            annotations, changed_count = [], 0
            for old in jsontext.loads(text):
                new = old
                if (key := object_key(asset_id, old["id"])) in waiting:
                    waiting.remove(key)
                    new = _apply_or_report(lease, edit, old, uri)
                    changed_count += not is_same(new, old)
                if new is not None:
                    annotations.append(new)
            if changed_count:
                changes.setdefault(uri, AssetChange(uri)).labels[source] = annotations
                lease.count(annotations=changed_count)
        if waiting and edit.action != "delete":
            lease.problem(format_count(len(waiting), "object"), "Deleted meanwhile, and so not edited.")
        lease.count(updated=write_assets(lease.project, list(changes.values())).updated)
        lease.progress(done=len(lease.payload["keys"]))


def _apply_or_report(lease: Lease, edit: ObjectEdit, annotation: Annotation, uri: str) -> Annotation | None:
    try:
        return edit.apply(annotation)
    except InvalidInput as error:
        lease.problem(uri, f"A “{annotation['label']}” was left as it is. {error}")
        return annotation


EDIT_OBJECTS = JobKind("edit_objects", phases=(plan_object_edit,), spawned=(edit_objects,), retry_from_start=False)
