"""COCO result files, whose ids mean something only beside the file that the model was run on."""

from collections.abc import Sequence

from curation.accounts.models import Project
from curation.assets.models import Ledger
from curation.formats.readers import coco
from curation.formats.readers.base import ParsedFile, Record
from curation.formats.readers.splits import split_from_file
from curation.formats.values import storable_text, storable_value
from curation.formats.writers.coco import COCO_IMAGE_ID_OFFSET
from curation.indexing.finder import candidates_by_id
from curation.indexing.folders import shared_length
from curation.indexing.matching import Candidate, Found
from scenebox.errors import InvalidInput, name_some

_Ids = tuple[dict[str, str], dict[str, str]]
"""Asset URIs by image id, and labels by category id."""


def ids_of(listing: ParsedFile, found: Sequence[Found]) -> _Ids:
    uris = {id_: asset.uri for id_, asset in zip(listing.coco_ids, found, strict=True) if isinstance(asset, Candidate)}
    return storable_value(uris, []), storable_value(listing.coco_categories, [])


def remember_ids(project: Project, file: str, listing: ParsedFile, found: Sequence[Found]) -> None:
    images, categories = ids_of(listing, found)
    if images:
        defaults = {"images": images, "categories": categories}
        project.coco_ids.update_or_create(file=storable_text(file)[-500:], defaults=defaults)


def results_listing(
    project: Project, file: str, data: bytes, notes: list[str], beside: Sequence[_Ids] = ()
) -> ParsedFile:
    """`beside` are the ids of COCO files that came with the results, and count before those imported earlier."""
    records = coco.read_results(data, notes)
    images, categories = (
        _best(file, list(records), dict(enumerate(beside)))
        or _of_export(project, list(records))
        or _best(file, list(records), {ids.file: (ids.images, ids.categories) for ids in project.coco_ids.all()})
        or ({}, {})
    )
    if not images and not all(map(coco.get_image_name, records.values())):
        notes.append("No COCO file of this project has its image ids, so they are taken as file names.")
    statements = [
        Record(
            coco.get_image_name(packed) or images.get(id_) or (id_.zfill(12) if id_.isdigit() else id_),
            coco.make_annotation_loader(packed, categories),
            location=f"Image {id_[:40]}",
        )
        for id_, packed in records.items()
    ]
    return ParsedFile("coco_results", statements, coco_ids=images)


def _of_export(project: Project, ids: list[str]) -> _Ids | None:
    numbers = {id_: int(id_) - COCO_IMAGE_ID_OFFSET for id_ in ids if id_.isdecimal() and len(id_) < 19}
    assets = candidates_by_id(project, numbers.values())
    if len(assets) * 2 <= len(ids):
        return None
    classes = Ledger.objects.get(project=project).classes
    images = {id_: assets[number].uri for id_, number in numbers.items() if number in assets}
    return images, {str(index): label for index, label in enumerate(classes, 1)}


def _best(file: str, ids: list[str], known: dict) -> _Ids | None:
    """The file that has most of the ids; among equals, the nearest, that of the same split, that with instances."""
    split = split_from_file(file.rpartition("/")[2])

    def nearness(other: str) -> int:
        shared = shared_length(file.split("/")[:-1], other.split("/")[:-1])
        return shared if shared >= file.count("/") - 1 else 0

    scores = {
        name: (
            sum(id_ in images for id_ in ids),
            nearness(str(name)),
            split is not None and split_from_file(str(name)) == split,
        )
        for name, (images, _) in known.items()
    }
    highest = max(scores.values(), default=None)
    best = [name for name, score in scores.items() if score[0] and score == highest]
    if len({tuple(known[name][0].get(id_) for id_ in ids) for name in best}) > 1:
        raise InvalidInput(
            f"Its image ids fit several COCO files: {name_some([str(name) for name in best], most=4)}. "
            "Put it in a folder with the right one, and give that folder to import_annotations."
        )
    best.sort(key=lambda name: ("instances" in str(name).rpartition("/")[2], len(known[name][1])))
    return known[best[-1]] if best else None
