"""The client's calls that edit annotations singly and in bulk, one field of many assets, tags and classes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from scenebox.clients.jobs import Report, run_job_for_report, warn_about_problems
from scenebox.clients.results import Annotation
from scenebox.clients.sets import build_selection
from scenebox.clients.transport import Transport, as_list, as_object_ids, encode_json, quote_segment
from scenebox.constants import GROUND_TRUTH, MAX_RECORDS_PER_REQUEST, MAX_REQUEST_BYTES
from scenebox.errors import InvalidInput, SceneBoxError

_VALUE_BYTES_PER_REQUEST = MAX_REQUEST_BYTES // 4


class EditingCalls:
    """The methods of `SceneEngineClient` that change one thing and leave the rest. Each call can be undone."""

    _transport: Transport

    def add_annotation(self, asset_id: str, annotation: Mapping[str, Any]) -> Annotation:
        """Add one annotation, written as for `add_assets`, and return it as it is stored, with its new `id`.

        Args:
            asset_id: The asset's id.
            annotation: A dict such as `{"label": "car", "bbox": [x, y, width, height]}`.
        """
        path = f"assets/{quote_segment(asset_id)}/annotations/"
        response = self._transport.call("POST", path, {"annotation": annotation}, repeatable=False)
        warn_about_problems(response["problems"], stacklevel=3)
        return response["annotation"]

    def update_annotation(self, asset_id: str, annotation_id: str, **changes: Any) -> Annotation:
        """Change some parts of an annotation, and return it. It keeps its id and its label source.

        Args:
            asset_id: The asset that has the annotation.
            annotation_id: The annotation's `id`.
            **changes: A new `label`, `confidence`, `type` or shape. A new shape gets a `bbox` that fits it, unless one
                is given. `attributes` merges by key, and None removes a key. Any other keyword is an attribute.
        """
        response = self._transport.call("PATCH", _annotation_path(asset_id, annotation_id), {"changes": changes})
        warn_about_problems(response["problems"], stacklevel=3)
        return response["annotation"]

    def delete_annotation(self, asset_id: str, annotation_id: str) -> None:
        """Delete one annotation. One that the asset does not have raises `NotFound`.

        Args:
            asset_id: The asset's id.
            annotation_id: The annotation's `id`.
        """
        self._transport.call("DELETE", _annotation_path(asset_id, annotation_id), repeatable=False)

    def set_values(self, field: str | None, values: Mapping[str, Any]) -> Report:
        """Give any number of assets each its own value of one metadata field, as one change.

        A value that cannot be stored as it is, such as NaN, is replaced with a warning.

        Args:
            field: The field as a query spells it, such as `"loss"` or `"camera.lens"`. With None, each value is a
                dict of top-level keys to set.
            values: The new value of each asset, by its id.
        """
        if not hasattr(values, "items"):
            raise InvalidInput(f"values must map asset ids to values, and not be a {type(values).__name__}.")
        sent, updated, problems = 0, 0, []
        with self._transport.one_change():
            try:
                for batch in _encode_in_batches(values):
                    body = b'{"field":%b,"values":{%b}}' % (encode_json(field), b",".join(batch))
                    response = self._transport.call("POST", "values/", body)
                    sent += len(batch)
                    updated += response["updated"]
                    problems += response["problems"]
            except SceneBoxError as error:
                if not sent:
                    raise
                message = f"{error} The first {sent:,} values were written; sending them again does no harm."
                raise type(error)(message, error.details) from None
        warn_about_problems(problems, stacklevel=3)
        return Report(updated=updated, unchanged=sent - updated, problems=problems)

    def set_field(self, field: str, value: Any, query: str | None = None, ids: Iterable[str] | None = None) -> Report:
        """Give a query's matches, or the assets with these ids, one value of a metadata field.

        Args:
            field: The field as a query spells it, such as `"weather"` or `"camera.lens"`.
            value: Anything that JSON can hold.
            query: A query that picks the assets.
            ids: The assets' ids, in place of a query.
        """
        request = {"field": field, "value": value, **build_selection(query, ids)}
        return run_job_for_report(self._transport, "set-field/", request)

    def remove_field(self, field: str, query: str | None = None, ids: Iterable[str] | None = None) -> Report:
        """Remove a metadata field from a query's matches, or from the assets with these ids.

        Args:
            field: The field as a query spells it, such as `"weather"` or `"camera.lens"`.
            query: A query that picks the assets.
            ids: The assets' ids, in place of a query.
        """
        return run_job_for_report(self._transport, "remove-field/", {"field": field, **build_selection(query, ids)})

    def tag(self, tags: Iterable[str] | str, query: str | None = None, ids: Iterable[str] | None = None) -> Report:
        """Add one tag or several to a query's matches, or to the assets with these ids.

        Args:
            tags: One tag, or several.
            query: A query that picks the assets.
            ids: The assets' ids, in place of a query.
        """
        return run_job_for_report(self._transport, "tag/", _build_tag_request(tags, query, ids))

    def untag(self, tags: Iterable[str] | str, query: str | None = None, ids: Iterable[str] | None = None) -> Report:
        """Remove one tag or several from a query's matches, or from the assets with these ids.

        Args:
            tags: One tag, or several.
            query: A query that picks the assets.
            ids: The assets' ids, in place of a query.
        """
        return run_job_for_report(self._transport, "untag/", _build_tag_request(tags, query, ids))

    def relabel_objects(
        self, label: str, query: str | None = None, ids: Iterable[Any] | None = None, exclude: Iterable[Any] = ()
    ) -> Report:
        """Give any number of objects another class, as one change. Give exactly one of `query` and `ids`.

        Args:
            label: The new class.
            query: A query whose matching objects change. They are those that `search_objects` yields.
            ids: The objects that change, as `(asset_id, annotation_id)` pairs, or as `search_objects` and
                `similar_objects` give them.
            exclude: Objects that are left as they are, given as `ids` are.

        Returns:
            A report in which `annotations` counts the objects that changed, and `updated` their assets.
        """
        return self._edit_objects("relabel-objects/", query, ids, exclude, label=label)

    def delete_objects(
        self, query: str | None = None, ids: Iterable[Any] | None = None, exclude: Iterable[Any] = ()
    ) -> Report:
        """Delete objects, which are chosen as for `relabel_objects`. Their assets stay.

        Args:
            query: A query whose matching objects are meant.
            ids: The objects as `(asset_id, annotation_id)` pairs, in place of a query.
            exclude: Objects that are left as they are, given as `ids` are.
        """
        return self._edit_objects("delete-objects/", query, ids, exclude)

    def tag_objects(
        self,
        tags: Iterable[str] | str,
        query: str | None = None,
        ids: Iterable[Any] | None = None,
        exclude: Iterable[Any] = (),
    ) -> Report:
        """Add one tag or several to the attribute `tags` of objects, which are chosen as for `relabel_objects`.

        Args:
            tags: One tag, or several.
            query: A query whose matching objects are meant.
            ids: The objects as `(asset_id, annotation_id)` pairs, in place of a query.
            exclude: Objects that are left as they are, given as `ids` are.
        """
        return self._edit_objects("tag-objects/", query, ids, exclude, tags=as_list(tags))

    def untag_objects(
        self,
        tags: Iterable[str] | str,
        query: str | None = None,
        ids: Iterable[Any] | None = None,
        exclude: Iterable[Any] = (),
    ) -> Report:
        """Remove one tag or several from objects, which are chosen as for `relabel_objects`.

        Args:
            tags: One tag, or several.
            query: A query whose matching objects are meant.
            ids: The objects as `(asset_id, annotation_id)` pairs, in place of a query.
            exclude: Objects that are left as they are, given as `ids` are.
        """
        return self._edit_objects("untag-objects/", query, ids, exclude, tags=as_list(tags))

    def set_attribute(
        self,
        attribute: str,
        value: Any,
        query: str | None = None,
        ids: Iterable[Any] | None = None,
        exclude: Iterable[Any] = (),
    ) -> Report:
        """Give objects, which are chosen as for `relabel_objects`, one value of an attribute. None removes it.

        Args:
            attribute: The attribute, as it is written inside `object(…)`.
            value: Anything that JSON can hold.
            query: A query whose matching objects are meant.
            ids: The objects as `(asset_id, annotation_id)` pairs, in place of a query.
            exclude: Objects that are left as they are, given as `ids` are.
        """
        return self._edit_objects("set-attribute/", query, ids, exclude, attribute=attribute, value=value)

    def _edit_objects(
        self, path: str, query: str | None, ids: Iterable[Any] | None, exclude: Iterable[Any], **edit: Any
    ) -> Report:
        chosen = {"query": query, "ids": None if ids is None else as_object_ids(ids), "exclude": as_object_ids(exclude)}
        return run_job_for_report(self._transport, path, chosen | edit)

    def rename_labels(self, names: Mapping[str, str], query: str = "", label_source: str = GROUND_TRUTH) -> Report:
        """Rename classes, or merge them by giving them one name. Annotations keep their ids, and versions stay.

        Args:
            names: The new name of each class. All change at once, so two classes can swap their names.
            query: Rename only on the assets that match. All their annotations of these classes change.
            label_source: The label source whose annotations change.

        Returns:
            A report in which `annotations` counts those renamed, and `problems` names the classes that do not exist.
        """
        request = {"names": names, "query": query, "label_source": label_source}
        return run_job_for_report(self._transport, "rename-labels/", request)


def _annotation_path(asset_id: str, annotation_id: str) -> str:
    return f"assets/{quote_segment(asset_id)}/annotations/{quote_segment(annotation_id)}/"


def _build_tag_request(tags: Iterable[str] | str, query: str | None, ids: Iterable[str] | None) -> dict[str, Any]:
    return {"tags": as_list(tags), **build_selection(query, ids)}


def _encode_in_batches(values: Mapping[str, Any]) -> Iterator[list[bytes]]:
    """Yield the ids and values as members of a JSON object, in lists that each fit into one request."""
    batch: list[bytes] = []
    batch_bytes = 0
    for asset_id, value in values.items():
        batch.append(b"%b:%b" % (encode_json(str(asset_id)), encode_json(value)))
        batch_bytes += len(batch[-1])
        if len(batch) >= MAX_RECORDS_PER_REQUEST or batch_bytes >= _VALUE_BYTES_PER_REQUEST:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch
