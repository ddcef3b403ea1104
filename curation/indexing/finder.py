"""Looks assets up by name, so that what is held in memory follows the file and not the project."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from curation.accounts.models import Project
from curation.assets.names import name_key
from curation.assets.sql import fetch_all, id_array
from curation.formats.listings import Listing
from curation.indexing import pairing
from curation.indexing.matching import NO_ASSET, Candidate, Found, match_names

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
    folder = file[: file.rfind("/") + 1]
    while len(folder) > len(outermost):
        yield folder
        folder = folder[: folder[:-1].rfind("/") + 1]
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

    def assets_of(self, listing: Listing) -> tuple[Listing, list[Found]]:
        """The form of the listing that applies, and the asset of each of its statements."""
        self.keys = set()
        if (video := listing.on_video) and isinstance((found := self.assets_of(video)[1])[0], Candidate):
            return video, found
        names = [statement.name for statement in listing.statements]
        found = self._match(names, "video" if listing.is_of_videos else None)
        if video and all(result is NO_ASSET for result in found):
            return video, [NO_ASSET]
        return listing, found

    def _match(self, names: Sequence[str], type: str | None = None) -> list[Found]:
        keys = set(map(name_key, names))
        self.keys |= keys
        for self.scope in [""] if self._within is None else folders_around(self._file, self._within):  # noqa: B020
            candidates = [c for c in candidates_named(self._project, keys, self.scope) if type in (None, c.type)]
            found = match_names(self._file, names, candidates)
            if self._within is None:
                found = _preferring_whole_paths(names, found, candidates)
            if any(result is not NO_ASSET for result in found):
                break
        return found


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


def pair_files(project: Project, files: Sequence[str], within: str = "") -> list[Found]:
    """For each file, the asset under `within` that it is named after."""
    found: list[Found] = [NO_ASSET] * len(files)
    for folders_of in (pairing.likely_folders, lambda file: [max(pairing.widest_folder(file), within, key=len)]):
        searches = [
            (number, name_key(pairing.asset_name_of(file)), *uri_range(folder))
            for number, file in enumerate(files)
            if found[number] is NO_ASSET
            for folder in folders_of(file)
            if folder.startswith(within)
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
    by_path: dict[str, Candidate | None] = {}
    for candidate in candidates:
        by_path[candidate.path] = None if candidate.path in by_path else candidate
    return [
        (isinstance(result, str) and by_path.get(name)) or result for name, result in zip(names, found, strict=True)
    ]
