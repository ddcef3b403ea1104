"""Looks assets up by name, so that what is held in memory follows the file and not the project."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db.models.functions import Substr

from curation.accounts.models import Project
from curation.assets.filenames import name_key
from curation.core.sql import fetch_all, id_array
from curation.formats.readers.base import ParsedFile
from curation.formats.readers.splits import split_from_file, split_from_folder, splits_differ
from curation.indexing import pairing
from curation.indexing.folders import are_siblings, folder_of, home_of, own_words, words_in
from curation.indexing.matching import NO_ASSET, Candidate, Found, lower_case, match_names, unique_by, without_suffix

_COLUMNS = """
    asset.uri, asset.id, asset.metadata #>> '{asset,path}', asset.metadata #> '{asset,width}',
    asset.metadata #> '{asset,height}', asset.metadata #>> '{asset,type}',
    asset.metadata #> '{asset,missing}' IS NOT NULL
"""
_MOST_NAMESAKES = 1_000


def uri_range(folder: str) -> tuple[str, str]:
    """Of all that is under `folder`, which is "" or ends in a slash."""
    return folder, folder[:-1] + "0" if folder else "\U0010ffff"  # "0" follows "/".


def folders_around(file: str, outermost: str) -> Iterator[str]:
    folder = folder_of(file)
    while len(folder) > len(outermost):
        yield folder
        folder = folder_of(folder[:-1])
    yield outermost


class NameFinder:
    """For one file. One that lies `within` an indexed folder means the nearest folder around it that has any of its
    names. An uploaded one may mean any asset of the project."""

    def __init__(self, project: Project, file: str, within: str | None = None) -> None:
        self._project, self._file, self._within = project, file, within
        self.scope = within or ""
        self.keys: set[int] = set()
        """With `scope`, what was looked for: a new asset that is not among those cannot change the answer."""

    def count_found(self, names: Sequence[str]) -> int:
        return sum(found is not NO_ASSET for found in self._match(names))

    def assets_of(self, listing: ParsedFile, notes: list[str]) -> tuple[ParsedFile, list[Found]]:
        """The form of the listing that applies, and the asset of each of its statements."""
        self.keys = set()
        if (video := listing.video_variant) and isinstance((found := self.assets_of(video, notes)[1])[0], Candidate):
            return video, found
        names = [statement.name for statement in listing.records]
        found = self._match(names, "video" if listing.describes_video else None)
        if video:
            found = [self._unless_of_another_video(video.records[0].name, result) for result in found]
            if not any(isinstance(result, Candidate) for result in found):
                return video, [NO_ASSET]
        return listing, self._guarded(listing, found, notes) if listing.format in ("coco", "cvat", "voc") else found

    def _match(self, names: Sequence[str], type: str | None = None) -> list[Found]:
        keys = set(map(name_key, names))
        self.keys |= keys

        def search(folder: str) -> list[Found]:
            self.scope = folder
            candidates = [c for c in candidates_named(self._project, keys, folder) if type in (None, c.type)]
            found = match_names(self._file, names, candidates)
            return _preferring_whole_paths(names, found, candidates) if self._within is None else found

        if self._within is None:
            return search("")
        home = home_of(self._file, self._within)
        # Where each sequence has a file, and all use the same names, this spares looking at all of them each time.
        stem = pairing.asset_name_of(self._file.rpartition("/")[2])
        for folder in (f"{home}{inner}{stem}/" for inner in ("", "images/", "frames/")):
            if names and candidates_named(self._project, [name_key(names[0])], folder):
                found = search(folder)
                if all(isinstance(result, Candidate) for result in found):
                    return found
                break
        for folder in folders_around(self._file, min(home, self._within, key=len)):
            found = search(folder)
            if any(result is not NO_ASSET for result in found):
                break
        return found if len(folder) >= len(home) else list(map(_only_if_named_in_full, names, found))

    def _unless_of_another_video(self, video: str, found: Found) -> Found:
        """Every video has a `frame_000000`."""
        if isinstance(found, str) or found.uri.startswith(self._file.rpartition("/")[0] + "/"):
            return found
        folder = found.path.rpartition("/")[0]
        is_its_own = not own_words([folder]) or without_suffix(video)[-1] in folder.lower()
        return found if is_its_own else f"{found.path} seems to be of another video than {video[:200]}."

    def _guarded(self, listing: ParsedFile, found: list[Found], notes: list[str]) -> list[Found]:
        """`train.json` must not label `val/1.jpg` because only that is there. But a folder may have been split anew."""
        *folders, name = self._file.split("/")
        split, stem = split_from_file("/".join([*folders[-1:], name])), pairing.asset_name_of(name)

        @functools.cache
        def is_other(folder: str) -> bool:
            near = folder.split("/")[-2:]
            is_sibling = stem not in near and any(are_siblings(stem, part) for part in near)
            return is_sibling or splits_differ(split, split_from_folder("/".join([*near, ""])))

        doubtful = {
            result
            for statement, result in zip(listing.records, found, strict=True)
            if isinstance(result, Candidate) and "/" not in statement.name and is_other(result.uri.rpartition("/")[0])
        }
        if doubtful and listing.format != "voc" and all(isinstance(result, Candidate) for result in found):
            notes.append(
                f"Its own name suggests another folder than that of {min(doubtful).path}. Check that it is right."
            )
            return found
        reasons: dict[Found, Found] = {a: f"Only {a.path} has this name, in a folder for other data." for a in doubtful}
        return [reasons.get(result, result) for result in found]


def _only_if_named_in_full(name: str, found: Found) -> Found:
    """Outside a file's own folder, a bare name is more likely that of another dataset's image."""
    if isinstance(found, str) or (len(parts := lower_case(name)) > 1 and own_words(parts[:-1]) & words_in([found.uri])):
        return found
    return f"Only {found.path} has this name, outside this file's folder. If that is meant, move the file or import it."


def handicap(project: Project, file: str, folder: str) -> int:
    """COCO's instances go before its other files. A file for a split of which `folder` has no sign goes last."""
    name = file.rpartition("/")[2].lower()
    split = split_from_file(name) if name.endswith(".json") else None
    low, high = uri_range(folder)
    assets = project.assets.filter(uri__gte=low, uri__lt=high).annotate(rest=Substr("uri", len(folder) + 1))
    return 2 * ("instances" not in name) + bool(
        split and not assets.filter(rest__iregex=f"(^|[^a-z]){split}[0-9]*/").exists()
    )


def candidates_named(project: Project, keys: Iterable[int], folder: str = "") -> list[Candidate]:
    """A file that has been moved counts only at its new place."""
    rows = fetch_all(
        f"""
        SELECT {_COLUMNS}, asset.name_key, asset.metadata #>> '{{asset,sha256}}' FROM assets_asset AS asset
        WHERE project_id = %s AND name_key = ANY(%s::bigint[]) AND uri >= %s AND uri < %s
        """,
        [project.pk, id_array(keys), *uri_range(folder)],
    )
    present = {row[7:] for row in rows if not row[6]}
    return [_candidate(*row[:7]) for row in rows if not (row[6] and row[7:] in present)]


def pair_files(project: Project, files: Sequence[str]) -> list[Found]:
    """For each file, the asset that it is named after."""
    found: list[Found] = [NO_ASSET] * len(files)
    for folders_of in (pairing.likely_folders, lambda file: [pairing.widest_folder(file)]):
        searches = [
            (number, name_key(pairing.asset_name_of(file)), *uri_range(folder))
            for number, file in enumerate(files)
            if found[number] is NO_ASSET
            for folder in folders_of(file)
        ]
        candidates: dict[int, set[Candidate]] = defaultdict(set)
        for number, *row in _search(project, searches) if searches else ():
            candidates[number].add(_candidate(*row))
        for number, namesakes in candidates.items():
            found[number] = pairing.pair(files[number], namesakes)
    return found


def candidates_by_id(project: Project, ids: Iterable[int]) -> dict[int, Candidate]:
    statement = f"SELECT {_COLUMNS} FROM assets_asset AS asset WHERE project_id = %s AND id = ANY(%s::bigint[])"
    return {row[1]: _candidate(*row) for row in fetch_all(statement, [project.pk, id_array(ids)])}


def _search(project: Project, searches: list[tuple[int, int, str, str]]) -> list[tuple[Any, ...]]:
    return fetch_all(
        f"""
        SELECT wanted.number, {_COLUMNS}
        FROM unnest(%s::int[], %s::bigint[], %s::text[], %s::text[]) AS wanted (number, key, low, high), LATERAL (
            SELECT * FROM assets_asset WHERE project_id = %s AND name_key = wanted.key
            AND uri >= wanted.low COLLATE "C" AND uri < wanted.high COLLATE "C" ORDER BY name_key, uri LIMIT %s
        ) AS asset
        """,
        [*map(list, zip(*searches, strict=True)), project.pk, _MOST_NAMESAKES],
    )


def _candidate(uri: str, id_: int, path: str, width: Any, height: Any, type: str, is_missing: bool) -> Candidate:
    return Candidate(uri, path, id_, (int(width), int(height)) if width else None, type, is_missing)


def _preferring_whole_paths(names: Sequence[str], found: list[Found], candidates: list[Candidate]) -> list[Found]:
    """A name that is exactly the `asset.path` of one asset means that one."""
    by_path = unique_by(lambda candidate: candidate.path, candidates)
    return [
        (isinstance(result, str) and by_path.get(name)) or result for name, result in zip(names, found, strict=True)
    ]
