"""The pages that show a version as it was, and what has changed between two versions."""

import re
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from django.http import HttpResponse
from django.utils.cache import patch_cache_control

from curation.accounts.access import Access
from curation.assets.fields import DIGEST_FIELDS, OWN_KEY
from curation.assets.previews import FrozenAsset, get_full_image, get_thumbnail, preview_key
from curation.assets.store import open_store
from curation.browse.fields import flatten_metadata
from curation.browse.tiles import Tile, TileBuilder
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, project_page
from curation.jobs.models import Job
from curation.sets.lookup import find_set, find_version, is_version_reference
from curation.sets.models import Version
from curation.sets.originals import FILE_COLUMNS
from curation.sets.snapshots import read_rows
from curation.versions.descriptions import describe_changes
from curation.versions.diffs import get_or_start_diff
from curation.versions.forms import CHANGE_TITLES, ChangesForm, PictureForm
from curation.versions.verification import start_verification
from scenebox import jsontext
from scenebox.errors import NotFound
from streaming.originals import open_version_original

Sample = dict[str, Any]
_SAMPLES_PER_PAGE = 60
_CHANGES_PER_PAGE = 12
_MAX_LISTED = 30
_MAX_VERSIONS_OFFERED = 200
_MAX_CLASSES_LISTED = 200
_DIGEST_FIELDS = {(OWN_KEY, name) for name in DIGEST_FIELDS}


@project_page(Access.READ)
def sample_list(request: ProjectRequest, set_id: str) -> HttpResponse:
    version = find_version(request.project, set_id)
    page = request.paginate(range(version.snapshot.asset_count), _SAMPLES_PER_PAGE)
    builder = TileBuilder(request)
    tiles = [
        _build_tile(request, builder, version, row, sample)
        for row, sample in _read_samples(version, list(page)).items()
    ]
    return request.render("versions/samples.html", version=version, page=page, tiles=tiles)


@project_page(Access.READ)
def sample_page(request: ProjectRequest, set_id: str, row: int) -> HttpResponse:
    version = _find_version_with_row(request, set_id, row)
    sample = _read_samples(version, [row])[row]
    builder = TileBuilder(request, is_large=True)
    tile = _build_tile(request, builder, version, row, sample)
    counts = Counter(annotation["label"] for annotation in sample["annotations"])
    labels = [(label, builder.palette[label], count) for label, count in counts.most_common(_MAX_LISTED)]
    if tile.facts["type"] == "image":
        tile.picture_url += "&full=1"
    neighbours = [number if 0 <= number < version.snapshot.asset_count else None for number in (row - 1, row + 1)]
    context = {
        "version": version,
        "tile": tile,
        "fields": _format_fields(sample).items(),
        "labels": labels,
        "annotation_count": counts.total(),
    }
    return request.render("versions/sample.html", **context, neighbours=neighbours, page=row // _SAMPLES_PER_PAGE + 1)


@project_page(Access.READ)
def sample_picture(request: ProjectRequest, set_id: str, row: int) -> HttpResponse:
    """Serve a sample's thumbnail or full image, as it was when the version was committed."""
    version = _find_version_with_row(request, set_id, row)
    data = request.validate(PictureForm)
    content, content_type = b"", "image/jpeg"
    # The digest in the address finds a stored thumbnail without reading the snapshot.
    if not data["full"] and re.fullmatch(r"[0-9a-f]{64}", data["v"]):
        with suppress(NotFound):
            content = open_store().read(preview_key(request.project.pk, data["v"]))[0]
    if not content:
        [stored] = read_rows(version.snapshot, [row], [*FILE_COLUMNS, "metadata"])
        metadata = jsontext.loads(stored["metadata"])
        open_file = partial(open_version_original, version.snapshot, row, stored)
        asset = FrozenAsset(stored["asset_id"], request.project.pk, str(version), metadata, [], open_file)
        if data["full"] and asset.properties["type"] == "image":
            content, content_type = get_full_image(asset)
        else:
            content = get_thumbnail(asset)
    response = HttpResponse(content, content_type=content_type)
    patch_cache_control(response, private=True, max_age=86_400)
    return response


@project_page(Access.READ)
def changes(request: ProjectRequest, set_id: str) -> HttpResponse:
    """Show what has changed from the older of two versions to the newer. By default, they are neighbours."""
    version = find_version(request.project, set_id)
    data = request.validate(ChangesForm)
    others = version.asset_set.versions.exclude(pk=version.pk).select_related("asset_set").order_by("-number")
    context: dict[str, Any] = {"others": others[:_MAX_VERSIONS_OFFERED], "typed": data["from"]}
    other = others.filter(number__lt=version.number).first() or others.last() or version
    if data["from"]:
        try:
            other = _find_other_version(version, data["from"])
        except NotFound as error:
            return request.render("versions/changes.html", **context, version=version, error=error)
    old, new = sorted([version, other], key=lambda each: each.pk)
    context |= {"version": new, "old": old}
    if old == new:
        return request.render("versions/changes.html", **context)
    diff = get_or_start_diff(old, new, request.caller.user)
    if isinstance(diff, Job):
        return request.render("versions/changes.html", **context, awaited=diff)

    entries = diff.entries_by_change()
    # If there is no change of the wanted kind, the first kind that has one is shown.
    only = next((name for name in (data["only"], *CHANGE_TITLES) if len(entries.get(name, ()))), "added")
    per_page = _SAMPLES_PER_PAGE if only in ("added", "removed") else _CHANGES_PER_PAGE
    page = request.paginate(range(len(entries[only])), per_page)
    return request.render(
        "versions/changes.html",
        **context,
        kinds=[(name, title, len(entries[name])) for name, title in CHANGE_TITLES.items()],
        only=only,
        page=page,
        pairs=_build_pairs(request, old, new, entries[only][list(page)]),
        classes=diff.class_count_changes()[:_MAX_CLASSES_LISTED],
    )


def _find_other_version(version: Version, typed: str) -> Version:
    """Return the version that `v2` or `2` means in the same set, that `name@v2` means, or the newest of a set."""
    if number := re.fullmatch(r"@?[vV]?\s*([0-9]{1,9})", typed):
        typed = f"{version.asset_set.slug}@v{number[1]}"
    if is_version_reference(typed):
        return find_version(version.project, typed)
    if newest := find_set(version.project, typed, or_deleted=True).versions.order_by("number").last():
        return newest
    raise NotFound(f"The set {typed!r} has no version yet.")


def _find_version_with_row(request: ProjectRequest, set_id: str, row: int) -> Version:
    if row >= (version := find_version(request.project, set_id)).snapshot.asset_count:
        raise NotFound(f"{version} has no sample {row}.")
    return version


def _read_samples(version: Version, rows: list[int]) -> dict[int, Sample]:
    """Return the samples by row number. A row of -1, which a diff has for a missing asset, is left out."""
    rows = sorted(row for row in rows if row >= 0)
    stored = read_rows(version.snapshot, rows, ["asset_id", "labelled", "metadata", "annotations"]) if rows else []
    return {
        row: {"id": each["asset_id"], "labelled": each["labelled"]}
        | {name: jsontext.loads(each[name]) for name in ("metadata", "annotations")}
        for row, each in zip(rows, stored, strict=True)
    }


def _build_tile(
    request: ProjectRequest,
    builder: TileBuilder,
    version: Version,
    row: int,
    sample: Sample,
    other: Sample | None = None,
) -> Tile:
    """Return a sample's tile, in which the annotations that `other` lacks or has differently stand out."""
    differing = None
    if other and sample["annotations"] != other["annotations"]:
        differing = {(sample["id"], id_) for id_ in _find_differing_ids(sample, other)}
    tile = builder.asset_tile(sample, differing)
    tile.link = request.url("version-sample", version, row)
    tile.picture_url = request.url("version-picture", version, row, v=tile.facts["sha256"])
    return tile


def _build_pairs(request: ProjectRequest, old: Version, new: Version, entries: np.ndarray) -> list[dict[str, Any]]:
    """Return the tiles of each changed asset before and after, and what differs between them."""
    builder = TileBuilder(request, is_large=True)
    old_samples = _read_samples(old, entries["old_row"].tolist())
    new_samples = _read_samples(new, entries["new_row"].tolist())
    pairs = []
    for old_row, new_row in entries[["old_row", "new_row"]].tolist():
        before, after = old_samples.get(old_row), new_samples.get(new_row)
        tiles = []
        if before:
            tiles.append(_build_tile(request, builder, old, old_row, before, after))
        if after:
            tiles.append(_build_tile(request, builder, new, new_row, after, before))
        pair: dict[str, Any] = {"tiles": tiles}
        if before and after:
            sentences = describe_changes(before, after)
            pair |= {
                "fields": _find_changed_fields(before, after),
                "sentences": sentences[:_MAX_LISTED],
                "unlisted": len(sentences[_MAX_LISTED:]),
            }
        pairs.append(pair)
    return pairs


def _find_changed_fields(before: Sample, after: Sample) -> list[tuple[str, str | None, str | None]]:
    old, new = _format_fields(before), _format_fields(after)
    names = [name for name in sorted(old | new) if old.get(name) != new.get(name)]
    return [(name, old.get(name), new.get(name)) for name in names[:_MAX_LISTED]]


def _find_differing_ids(sample: Sample, other: Sample) -> set[str]:
    """Return the ids of the annotations that have no equal in `other`. Ids outlast edits, so content decides."""
    unmatched = Counter(map(_dump_content, other["annotations"]))
    differing = set()
    for annotation in sample["annotations"]:
        content = _dump_content(annotation)
        unmatched[content] -= 1
        if unmatched[content] < 0:
            differing.add(annotation["id"])
    return differing


def _dump_content(annotation: dict[str, Any]) -> bytes:
    return jsontext.dumps(annotation | {"id": None}, sort_keys=True)


def _format_fields(sample: Sample) -> dict[str, str]:
    fields = flatten_metadata(sample["metadata"])
    return {".".join(keys): format_value(value) for keys, value in fields if keys not in _DIGEST_FIELDS}


@project_page(Access.READ, "POST")
def verify(request: ProjectRequest, set_id: str) -> HttpResponse:
    return request.redirect("job", start_verification(find_version(request.project, set_id), request.caller.user).pk)
