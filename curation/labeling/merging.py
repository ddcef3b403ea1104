"""What the target label source holds once a result is accepted."""

from collections import defaultdict
from collections.abc import Iterable

from curation.assets.models import Labels
from curation.formats.annotations import GEOMETRY_KEY_BY_TYPE, without_ids
from curation.labeling.prelabels import AREAS, Size, as_asked, asked_kind
from curation.labeling.schema import ROUND_ATTRIBUTE, Schema
from curation.labeling.vendors.shapes import revision_of
from scenebox.geometry import Annotation


def stored_labels(asset_ids: Iterable[int], source: str) -> dict[int, list[Annotation]]:
    """Without the assets that the source has not looked at."""
    rows = Labels.objects.filter(asset_id__in=list(asset_ids), source=source)
    return dict(rows.values_list("asset_id", "annotations"))


def labels_digest(annotations: list[Annotation] | None) -> str:
    """Of stored annotations, whose ids follow from their content."""
    return revision_of(annotations and [annotation["id"] for annotation in annotations])


def merged(
    schema: Schema, size: Size, before: list[Annotation], result: list[Annotation], target: str, round_number: int
) -> list[Annotation]:
    """The result replaces what the schema asked about. All else stays, and so does a shape that was left as it was."""
    after = []
    originals: dict[str, list[tuple[Annotation, Annotation]]] = defaultdict(list)
    for annotation in before:
        if not _is_asked_about(schema, annotation):
            after.append(annotation)
        elif sent := as_asked(schema, annotation, size):
            originals[_shape_key(sent)].append((annotation, sent))
    for annotation in result:
        attributes = annotation["attributes"] | {ROUND_ATTRIBUTE: round_number}
        if same := originals[_shape_key(annotation)]:
            # It may have more than the vendor saw: the polygon inside a box, or other attributes.
            annotation, sent = same.pop(0)
            unasked = {
                name: value for name, value in annotation["attributes"].items() if name not in sent["attributes"]
            }
            attributes = unasked | attributes
        after.append(annotation | {"source": target, "confidence": None, "attributes": attributes})
    return without_ids(after)


def differences(before: list[Annotation], after: list[Annotation]) -> tuple[set[int], set[int]]:
    """The places in each list of the annotations that the other lacks. Being confirmed by a round is no difference."""

    def key(annotation: Annotation) -> str:
        attributes = annotation["attributes"].items()
        answers = {name: value for name, value in attributes if name != ROUND_ATTRIBUTE and value is not False}
        return _shape_key(annotation) + revision_of(answers)

    unmatched: dict[str, list[int]] = defaultdict(list)
    for place, annotation in enumerate(before):
        unmatched[key(annotation)].append(place)
    new = set()
    for place, annotation in enumerate(after):
        if same := unmatched[key(annotation)]:
            same.pop()
        else:
            new.add(place)
    return {place for places in unmatched.values() for place in places}, new


def _is_asked_about(schema: Schema, annotation: Annotation) -> bool:
    """Asking for polygons of cars replaces boxes of cars too, or each car would be there twice."""
    is_area_asked = any(schema.asks_for(kind, annotation["label"]) for kind in AREAS)
    return asked_kind(schema, annotation) is not None or (annotation["type"] in AREAS and is_area_asked)


def _shape_key(annotation: Annotation) -> str:
    geometry = annotation.get(GEOMETRY_KEY_BY_TYPE[annotation["type"]] or "")
    return revision_of([annotation["type"], annotation["label"], geometry, annotation.get("polygons")])
