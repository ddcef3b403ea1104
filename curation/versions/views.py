"""A version as it was, and what has changed between two."""

import io
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.utils.cache import patch_cache_control

from curation.accounts.access import Access
from curation.assets.previews import preview_key
from curation.assets.store import open_store
from curation.browse.fields import flatten_metadata
from curation.browse.tiles import Tile, TileBuilder
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, project_page
from curation.formats import images, media
from curation.jobs.models import Job
from curation.sets.lookup import find_version
from curation.sets.models import Version
from curation.sets.snapshots import read_rows
from curation.versions.diffs import diff_or_job
from curation.versions.verification import FILE_COLUMNS, start_verifying
from scenebox import jsontext
from scenebox.errors import NotFound
from streaming.originals import open_version_original

Sample = dict[str, Any]
_SAMPLES_PER_PAGE, _CHANGES_PER_PAGE, _MOST_LISTED = 60, 12, 30
_CHANGES = {"relabelled": "Relabelled", "added": "Added", "removed": "Removed"}
_CHANGES |= {"metadata_changed": "Metadata changed", "media_changed": "File changed"}


@project_page(Access.READ)
def as_it_was(request: ProjectRequest, set_id: str) -> HttpResponse:
    version = find_version(request.project, set_id)
    page = Paginator(range(version.snapshot.asset_count), _SAMPLES_PER_PAGE).get_page(request.data.get("page"))
    maker = TileBuilder(request)
    tiles = [_tile(request, maker, version, *each) for each in _samples(version, list(page)).items()]
    return request.render("versions/as_it_was.html", version=version, page=page, tiles=tiles)


@project_page(Access.READ)
def sample_page(request: ProjectRequest, set_id: str, row: int) -> HttpResponse:
    version = _version_with(request, set_id, row)
    sample = _samples(version, [row])[row]
    tile = _tile(request, maker := TileBuilder(request, is_large=True), version, row, sample)
    counts = Counter(annotation["label"] for annotation in sample["annotations"])
    labels = [(label, maker.palette[label], count) for label, count in counts.most_common(_MOST_LISTED)]
    if tile.facts["type"] == "image":
        tile.picture_url += "&full=1"
    neighbours = [number if 0 <= number < version.snapshot.asset_count else None for number in (row - 1, row + 1)]
    context = {
        "version": version,
        "tile": tile,
        "fields": _fields(sample).items(),
        "labels": labels,
        "annotation_count": counts.total(),
    }
    return request.render("versions/sample.html", **context, neighbours=neighbours, page=row // _SAMPLES_PER_PAGE + 1)


@project_page(Access.READ)
def sample_picture(request: ProjectRequest, set_id: str, row: int) -> HttpResponse:
    """`v` is the original's digest. It finds a thumbnail that was kept without a look at the snapshot."""
    version, content, kind = _version_with(request, set_id, row), b"", "jpg"
    if "full" not in request.data and re.fullmatch(r"[0-9a-f]{64}", request.text("v")):
        with suppress(NotFound):
            content = open_store().read(preview_key(request.project.pk, request.text("v")))[0]
    if not content:
        [stored] = read_rows(version.snapshot, [row], [*FILE_COLUMNS, "format", "metadata"])
        facts = jsontext.loads(stored["metadata"])["asset"]
        with open_version_original(version.snapshot, row, stored) as file:
            if "full" in request.data and facts["type"] == "image":
                content, kind = images.encode_for_browser(file.read(), facts)
            else:
                content = media.make_thumbnail(facts, file)
                open_store().write(preview_key(request.project.pk, facts["sha256"]), io.BytesIO(content))
    response = HttpResponse(content, content_type=media.CONTENT_TYPES[kind])
    patch_cache_control(response, private=True, max_age=86_400)
    return response


@project_page(Access.READ)
def changes(request: ProjectRequest, set_id: str) -> HttpResponse:
    new = find_version(request.project, set_id)
    others = new.asset_set.versions.exclude(pk=new.pk).select_related("asset_set").order_by("-number")
    nearest = others.filter(number__lt=new.number).first() or others.last() or new
    old = find_version(request.project, request.text("from").strip() or str(nearest))
    context: dict[str, Any] = {"version": new, "old": old, "others": others[:200]}
    if isinstance(diff := diff_or_job(old, new, request.caller.user), Job):
        return request.render("versions/changes.html", **context, awaited=diff)
    entries = diff.by_change()
    only = next((name for name in (request.text("only"), *_CHANGES) if len(entries.get(name, ()))), "added")
    per_page = _SAMPLES_PER_PAGE if only in ("added", "removed") else _CHANGES_PER_PAGE
    page = Paginator(range(len(entries[only])), per_page).get_page(request.data.get("page"))
    shown, moved = entries[only][list(page)], diff.moved_classes()
    context |= {"kinds": [(name, title, len(entries[name])) for name, title in _CHANGES.items()], "only": only}
    context |= {"page": page, "pairs": _pairs(request, old, new, shown), "classes": moved[:200]}
    return request.render("versions/changes.html", **context)


def _version_with(request: ProjectRequest, set_id: str, row: int) -> Version:
    if row >= (version := find_version(request.project, set_id)).snapshot.asset_count:
        raise NotFound(f"{version} has no sample {row}.")
    return version


def _samples(version: Version, rows: list[int]) -> dict[int, Sample]:
    rows = sorted(row for row in rows if row >= 0)
    stored = read_rows(version.snapshot, rows, ["asset_id", "metadata", "annotations"]) if rows else []
    return {
        row: {"id": each["asset_id"], **{name: jsontext.loads(each[name]) for name in ("metadata", "annotations")}}
        for row, each in zip(rows, stored, strict=True)
    }


def _tile(
    request: ProjectRequest, maker: TileBuilder, version: Version, row: int, sample: Sample, other: Sample | None = None
) -> Tile:
    """The annotations that `other` lacks stand out."""
    differing = None
    if other and (own := _annotation_ids(sample)) != (theirs := _annotation_ids(other)):
        differing = {(sample["id"], id_) for id_ in own - theirs}
    tile = maker.asset_tile(sample, differing)
    tile.link = request.url("version-sample", version, row)
    tile.picture_url = request.url("version-picture", version, row, v=tile.facts["sha256"])
    return tile


def _pairs(request: ProjectRequest, old: Version, new: Version, entries: Any) -> list[dict[str, Any]]:
    maker, pairs = TileBuilder(request, is_large=True), []
    olds, news = _samples(old, entries["old_row"].tolist()), _samples(new, entries["new_row"].tolist())
    for old_row, new_row in entries[["old_row", "new_row"]].tolist():
        before, after = olds.get(old_row), news.get(new_row)
        sides = [(old, old_row, before, after), (new, new_row, after, before)]
        was, now = (_fields(sample) if before and after else {} for sample in (before, after))
        changed = [(name, was.get(name), now.get(name)) for name in sorted(was | now) if was.get(name) != now.get(name)]
        tiles = [_tile(request, maker, version, row, own, other) for version, row, own, other in sides if own]
        pairs.append({"tiles": tiles, "fields": changed[:_MOST_LISTED]})
    return pairs


def _annotation_ids(sample: Sample) -> set[str]:
    return {annotation["id"] for annotation in sample["annotations"]}


def _fields(sample: Sample | None) -> dict[str, str]:
    return {
        ".".join(keys): format_value(value) for keys, value in flatten_metadata(sample["metadata"] if sample else {})
    }


@project_page(Access.READ, "POST")
def verify(request: ProjectRequest, set_id: str) -> HttpResponse:
    return request.redirect("job", start_verifying(find_version(request.project, set_id), request.caller.user).pk)
