"""Resolves the ids in COCO result files, which mean something only beside the file that the model was run on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from curation.accounts.models import Project
from curation.assets.models import Ledger
from curation.formats.readers import coco
from curation.formats.readers.base import ParsedFile, Record
from curation.formats.readers.splits import split_from_file
from curation.formats.values import storable_text, storable_value
from curation.formats.writers.coco import COCO_IMAGE_ID_OFFSET
from curation.indexing.finder import fetch_candidates_by_id
from curation.indexing.folders import count_shared_parts
from curation.indexing.matching import Candidate, Match
from curation.indexing.models import AuxiliaryFile
from scenebox.errors import InvalidInput, name_some


class IdMap(NamedTuple):
    """Says what the ids of one COCO file stand for."""

    images: dict[str, str]
    """This maps each image id to an asset's URI."""
    categories: dict[str, str]
    """This maps each category id to a label."""
    details: dict[str, dict[str, Any]]
    """This has the categories' other keys by label."""


def build_id_map(parsed: ParsedFile, matches: Sequence[Match]) -> IdMap:
    uris = {id_: match.uri for id_, match in zip(parsed.coco_ids, matches, strict=True) if isinstance(match, Candidate)}
    return IdMap(storable_value(uris, []), storable_value(parsed.coco_categories, []), parsed.coco_details)


def save_id_map(project: Project, file: str, id_map: IdMap) -> None:
    """Keep a COCO file's ids for result files that come later."""
    if id_map.images:
        project.coco_ids.update_or_create(file=storable_text(file)[-500:], defaults=id_map._asdict())


def get_category_details(project: Project) -> dict[str, dict[str, Any]]:
    """Return what imported files say of each class besides its number and name, under COCO's keys such as `skeleton`.

    Where files differ on a key, COCO's count before YOLO's, and newer ones before older ones.
    """
    merged: dict[str, dict[str, Any]] = {}
    configs = project.auxiliary_files.filter(format=AuxiliaryFile.CONFIG).order_by("pk")
    for names in configs.values_list("config__keypoint_names", flat=True):
        merged |= {label: {"keypoints": keypoints} for label, keypoints in (names or {}).items()}
    for details in project.coco_ids.order_by("pk").values_list("details", flat=True):
        for label, values in details.items():
            merged.setdefault(label, {}).update(values)
    return merged


def parse_results(
    project: Project,
    file: str,
    data: bytes,
    notes: list[str],
    encoding: str | None,
    uploaded_maps: Sequence[IdMap] = (),
    class_names: dict[str, str] | None = None,
) -> ParsedFile:
    """Parse a result file, and replace its ids by names and labels.

    The ids are looked up in the COCO files that were uploaded with it, else among those that SceneBox's own exports
    give, else in the COCO files that were imported earlier. `class_names` replaces their categories.
    """
    results = coco.read_results(data, notes, encoding)
    ids = list(results)
    images, categories, _ = (
        _choose_id_map(file, ids, {str(index): id_map for index, id_map in enumerate(uploaded_maps)})
        or _build_export_id_map(project, ids)
        or _choose_id_map(
            file, ids, {row.file: IdMap(row.images, row.categories, {}) for row in project.coco_ids.all()}
        )
        or IdMap({}, {}, {})
    )
    if not images and not all(map(coco.get_image_name, results.values())):
        notes.append("No COCO file of this project has its image ids, so they are taken as file names.")
    records = [
        Record(
            coco.get_image_name(packed) or images.get(id_) or (id_.zfill(12) if id_.isdigit() else id_),
            coco.make_annotation_loader(packed, class_names or categories),
            location=f"Image {id_[:40]}",
            weight=coco.estimate_weight(packed),
        )
        for id_, packed in results.items()
    ]
    return ParsedFile("coco_results", records, coco_ids=images, holds_predictions=True)


def _build_export_id_map(project: Project, ids: list[str]) -> IdMap | None:
    """Read the ids as those of an export, which follow from asset ids. Return None unless most of them fit."""
    asset_ids = {id_: int(id_) - COCO_IMAGE_ID_OFFSET for id_ in ids if id_.isdecimal() and len(id_) < 19}
    assets = fetch_candidates_by_id(project, asset_ids.values())
    if len(assets) * 2 <= len(ids):
        return None
    classes = Ledger.objects.get(project=project).classes
    images = {id_: assets[asset_id].uri for id_, asset_id in asset_ids.items() if asset_id in assets}
    return IdMap(images, {str(index): label for index, label in enumerate(classes, 1)}, {})


def _choose_id_map(file: str, ids: list[str], maps: Mapping[str, IdMap]) -> IdMap | None:
    """Return the map of the COCO file that has the most of the ids.

    Among equals the nearest file wins, and then that of the same split. Files that still tie must agree on the ids.
    """
    split = split_from_file(file.rpartition("/")[2])
    scores = {}
    for name, id_map in maps.items():
        if known_ids := sum(id_ in id_map.images for id_ in ids):
            shared = count_shared_parts(file.split("/")[:-1], name.split("/")[:-1])
            nearness = shared if shared >= file.count("/") - 1 else 0
            scores[name] = (known_ids, nearness, split is not None and split_from_file(name) == split)
    if not scores:
        return None
    highest = max(scores.values())
    best = [name for name, score in scores.items() if score == highest]
    if len({tuple(maps[name].images.get(id_) for id_ in ids) for name in best}) > 1:
        raise InvalidInput(
            f"Its image ids fit several COCO files: {name_some(best, most=4)}. "
            "Put it in a folder with the right one, and give that folder to import_annotations."
        )
    best.sort(key=lambda name: ("instances" in name.rpartition("/")[2], len(maps[name].categories)))
    return maps[best[-1]]
