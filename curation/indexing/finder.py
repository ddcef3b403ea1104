"""Finds the assets that a label or metadata file means.

Candidates are fetched by the hash of their name, so memory grows with the file and not with the project. The rules
that choose among them are in `matching.py`.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models.functions import Substr

from curation.accounts.models import Project
from curation.assets.filenames import name_key
from curation.core.sql import fetch_all, id_array
from curation.formats.readers.base import ParsedFile
from curation.formats.readers.registry import locate_asset
from curation.formats.readers.splits import split_from_file, split_from_folder, splits_differ
from curation.indexing import matching
from curation.indexing.folders import (
    are_siblings,
    get_dataset_folder,
    get_distinctive_words,
    get_folder,
    get_uri_range,
    get_words,
    iter_parent_folders,
)
from curation.indexing.links import FolderLinks
from curation.indexing.matching import NO_ASSET, Candidate, Match, NoMatch
from curation.indexing.models import AuxiliaryFile
from curation.storage import resolve_dot_parts

_CANDIDATE_COLUMNS = """
    asset.uri, asset.id, asset.metadata #>> '{asset,path}', asset.metadata #> '{asset,width}',
    asset.metadata #> '{asset,height}', asset.metadata #>> '{asset,type}',
    asset.metadata #> '{asset,missing}' IS NOT NULL
"""
_MAX_CANDIDATES_PER_NAME = 1_000


class AssetFinder:
    """Finds the assets that one multi-asset file names.

    A file that lies in the source `source_root` means the nearest folder around it that has any of its names. An
    uploaded file has no source, and may mean any asset of the project.

    Afterwards, `scope` is the folder that was searched and `name_keys` are the names' hashes. A new asset can change
    the answer only if it lies in that folder and has one of those hashes.
    """

    def __init__(self, project: Project, file: str, source_root: str | None = None) -> None:
        self._project, self._file, self._source_root = project, file, source_root
        self.scope = source_root or ""
        self.name_keys: set[int] = set()

    def count_found(self, names: Sequence[str]) -> int:
        """Return how many of the names some asset has, even if ambiguously."""
        return sum(match is not NO_ASSET for match in self._match(names))

    def find_assets(self, parsed: ParsedFile, notes: list[str]) -> tuple[ParsedFile, list[Match]]:
        """Return the variant of the file that applies, for a video or for images, and a match for each record."""
        self.name_keys = set()
        video = parsed.video_variant
        if video:
            _, matches = self.find_assets(video, notes)
            if isinstance(matches[0], Candidate):
                return video, matches
        matches = self._match([record.name for record in parsed.records], "video" if parsed.describes_video else None)
        if video:
            matches = [self._reject_other_video(video.records[0].name, match) for match in matches]
            if not any(isinstance(match, Candidate) for match in matches):
                return video, [NO_ASSET]
        if parsed.format in ("coco", "cvat", "voc"):
            matches = self._reject_other_splits(parsed, matches, notes)
        return parsed, matches

    def _match(self, names: Sequence[str], asset_type: str | None = None) -> list[Match]:
        keys = set(map(name_key, names))
        self.name_keys |= keys

        def search(folder: str) -> list[Match]:
            self.scope = folder
            named = fetch_candidates(self._project, keys, folder)
            candidates = [candidate for candidate in named if asset_type in (None, candidate.type)]
            matches = matching.match_names(self._file, names, candidates)
            if self._source_root is not None:
                return self._match_through_links(names, matches, folder, asset_type)
            # In an upload, a name that is exactly one asset's `asset.path` means that asset.
            by_path = matching.index_unique(lambda candidate: candidate.path, candidates)
            return matching.fill_unmatched(matches, map(by_path.get, names))

        if self._source_root is None:
            return search("")
        dataset = get_dataset_folder(self._file, self._source_root)
        # Often each sequence has a file, and all sequences use the same names. Trying the folder that is named like
        # the file first spares fetching the frames of every sequence for each file.
        stem = matching.get_asset_name(self._file.rpartition("/")[2])
        for folder in (f"{dataset}{inner}{stem}/" for inner in ("", "images/", "frames/")):
            if names and fetch_candidates(self._project, [name_key(names[0])], folder):
                matches = search(folder)
                if all(isinstance(match, Candidate) for match in matches):
                    return matches
                break
        for folder in iter_parent_folders(self._file, min(dataset, self._source_root, key=len)):
            matches = search(folder)
            if any(match is not NO_ASSET for match in matches):
                break
        if len(folder) >= len(dataset):
            return matches
        return [_reject_bare_name(self._file, name, match) for name, match in zip(names, matches, strict=True)]

    def _match_through_links(
        self, names: Sequence[str], matches: list[Match], folder: str, asset_type: str | None
    ) -> list[Match]:
        """Try the names that have no match on the assets that links in the folder lead to."""
        if all(isinstance(match, Candidate) for match in matches):
            return matches
        keys, real = set(map(name_key, names)), {}
        for link, target in FolderLinks(self._project, folder).find_inside(folder):
            self.scope = self._source_root or ""
            for candidate in fetch_candidates(self._project, keys, target):
                if asset_type in (None, candidate.type):
                    real[_show_through(link, target, candidate)] = candidate
        linked: Iterable[Any] = matching.match_names(self._file, names, list(real)) if real else matches
        return matching.fill_unmatched(matches, map(real.get, linked))

    def _reject_other_video(self, video: str, match: Match) -> Match:
        """Reject a frame whose folder is named for another video, since every video has a `frame_000000`."""
        if isinstance(match, NoMatch) or match.uri.startswith(self._file.rpartition("/")[0] + "/"):
            return match
        folder = match.path.rpartition("/")[0].removesuffix("img1")  # MOT keeps every sequence's frames in img1.
        if not get_distinctive_words([folder]) or matching.split_ignoring_suffix(video)[-1] in folder.lower():
            return match
        return NoMatch(f"{match.path} seems to be of another video than {video[:200]}.")

    def _reject_other_splits(self, parsed: ParsedFile, matches: list[Match], notes: list[str]) -> list[Match]:
        """Keep `train.json` from labelling `val/1.jpg` merely because no other `1.jpg` is there.

        If every name was found, the images have probably been split anew. The matches then stand, with a note.
        """
        *folders, name = self._file.split("/")
        split = split_from_file("/".join([*folders[-1:], name]))
        stem = matching.get_asset_name(name)

        @functools.cache
        def holds_other_data(folder: str) -> bool:
            innermost = folder.split("/")[-2:]
            is_sibling = stem not in innermost and any(are_siblings(stem, part) for part in innermost)
            return is_sibling or splits_differ(split, split_from_folder("/".join([*innermost, ""])))

        doubtful = {
            match
            for record, match in zip(parsed.records, matches, strict=True)
            if isinstance(match, Candidate)
            and "/" not in record.name
            and holds_other_data(match.uri.rpartition("/")[0])
        }
        if doubtful and parsed.format != "voc" and all(isinstance(match, Candidate) for match in matches):
            notes.append(
                f"Its own name suggests another folder than that of {min(doubtful).path}. Check that it is right."
            )
            return matches
        rejections: dict[Match, Match] = {
            asset: NoMatch(f"Only {asset.path} has this name, in a folder for other data.") for asset in doubtful
        }
        return [rejections.get(match, match) for match in matches]


def _reject_bare_name(file: str, name: str, match: Match) -> Match:
    """Outside the file's own dataset, accept only a name that gives a folder too. A bare one is likely a namesake."""
    if isinstance(match, NoMatch) or match.uri == resolve_dot_parts(get_folder(file) + name.replace("\\", "/")):
        return match
    *folders, _ = matching.split_ignoring_case(name)
    if folders and get_distinctive_words(folders) & get_words([match.uri]):
        return match
    return NoMatch(
        f"Only {match.path} has this name, outside this file's folder. If that is meant, move the file or import it."
    )


def get_priority_penalty(project: Project, file: str, folder: str) -> int:
    """Return 0 to 5, which orders files of one format: the lowest is read first, and its labels win.

    COCO's `instances` files come before its others, and panoptic ones last, as Open Images' masks follow its
    boxes. Within each group, a file for a split that has no folder under `folder` comes last.
    """
    name = file.rpartition("/")[2].lower()
    has_pictures = "panoptic" in name or ("segmentation" in name and name.endswith(".csv"))
    penalty = 0 if "instances" in name else 4 if has_pictures else 2
    if name.endswith(".json") and (split := split_from_file(name)):
        low, high = get_uri_range(folder)
        assets = project.assets.filter(uri__gte=low, uri__lt=high).annotate(rest=Substr("uri", len(folder) + 1))
        if not assets.filter(rest__iregex=f"(^|[^a-z]){split}[0-9]*/").exists():
            penalty += 1
    return penalty


def pair_files(project: Project, files: Sequence[str]) -> list[Match]:
    """Return, for each single-asset file, the asset that it is named after."""
    matches = _pair_directly(project, list(map(locate_asset, files)))
    if NO_ASSET in matches and (links := FolderLinks(project)):
        unpaired = [index for index, match in enumerate(matches) if match is NO_ASSET]
        for index, match in zip(
            unpaired, _pair_through_links(project, [files[n] for n in unpaired], links), strict=True
        ):
            matches[index] = match
    return matches


def _pair_through_links(project: Project, files: Sequence[str], links: FolderLinks) -> list[Match]:
    """Pair files as they look through links, which may lead to their own folder, to their asset's, or to both."""
    tries: list[tuple[int, str, str, str]] = []
    for index, file in enumerate(files):
        for alias in map(locate_asset, [file, *links.find_aliases(file)]):
            folders = [*matching.get_likely_folders(alias), matching.get_widest_folder(alias)]
            views = [(folder, links.resolve(folder)) for folder in folders]
            views += links.find_inside(folders[-1])
            is_itself = alias == locate_asset(file)
            tries += [(index, alias, *view) for view in dict.fromkeys(views) if not is_itself or view[0] != view[1]]
    searches = [
        (number, name_key(matching.get_asset_name(alias)), *get_uri_range(target))
        for number, (_, alias, _, target) in enumerate(tries)
    ]
    seen: dict[tuple[int, str], dict[Candidate, Candidate]] = defaultdict(dict)
    for number, candidates in _run_searches(project, searches).items():
        index, alias, link, target = tries[number]
        seen[index, alias] |= {_show_through(link, target, candidate): candidate for candidate in candidates}
    matches: list[Match] = [NO_ASSET] * len(files)
    for (index, alias), real in sorted(seen.items()):
        match = matching.pair_file(alias, real)
        if match is not NO_ASSET and not isinstance(matches[index], Candidate):
            matches[index] = real[match] if isinstance(match, Candidate) else match
    return matches


def _show_through(link: str, target: str, candidate: Candidate) -> Candidate:
    return candidate._replace(uri=link + candidate.uri[len(target) :])


def _pair_directly(project: Project, files: Sequence[str]) -> list[Match]:
    matches: list[Match] = [NO_ASSET] * len(files)
    for get_folders in (matching.get_likely_folders, lambda file: [matching.get_widest_folder(file)]):
        searches = [
            (index, name_key(matching.get_asset_name(file)), *get_uri_range(folder))
            for index, file in enumerate(files)
            if matches[index] is NO_ASSET
            for folder in get_folders(file)
        ]
        found = _run_searches(project, searches)
        # An earlier version made assets of masks. Those are no label file's asset.
        uris = {candidate.uri for candidates in found.values() for candidate in candidates}
        rows = project.auxiliary_files.filter(uri__in=uris).exclude(format=AuxiliaryFile.BROKEN)
        masks = set(rows.values_list("uri", flat=True))
        for index, candidates in found.items():
            others = [candidate for candidate in candidates if candidate.uri not in masks]
            matches[index] = matching.pair_file(files[index], others)
    return matches


def fetch_candidates(project: Project, name_keys: Iterable[int], folder: str = "") -> list[Candidate]:
    """Return the assets under the folder that have one of these names. A moved file counts only at its new address."""
    rows = fetch_all(
        f"""
        SELECT asset.name_key, asset.metadata #>> '{{asset,sha256}}', {_CANDIDATE_COLUMNS} FROM assets_asset AS asset
        WHERE project_id = %s AND name_key = ANY(%s::bigint[]) AND uri >= %s AND uri < %s
        """,
        [project.pk, id_array(name_keys), *get_uri_range(folder)],
    )
    found = [((key, digest), _build_candidate(*columns)) for key, digest, *columns in rows]
    present = {identity for identity, candidate in found if not candidate.is_missing}
    return [candidate for identity, candidate in found if not (candidate.is_missing and identity in present)]


def fetch_candidates_by_id(project: Project, ids: Iterable[int]) -> dict[int, Candidate]:
    rows = fetch_all(
        f"SELECT {_CANDIDATE_COLUMNS} FROM assets_asset AS asset WHERE project_id = %s AND id = ANY(%s::bigint[])",
        [project.pk, id_array(ids)],
    )
    candidates = (_build_candidate(*row) for row in rows)
    return {candidate.id: candidate for candidate in candidates}


def _run_searches(project: Project, searches: list[tuple[int, int, str, str]]) -> dict[int, set[Candidate]]:
    """Return the candidates by number. Each search is a number, a name's hash, and the two ends of a URI range."""
    candidates: dict[int, set[Candidate]] = defaultdict(set)
    if not searches:
        return candidates
    rows = fetch_all(
        f"""
        SELECT wanted.number, {_CANDIDATE_COLUMNS}
        FROM unnest(%s::int[], %s::bigint[], %s::text[], %s::text[]) AS wanted (number, key, low, high), LATERAL (
            SELECT * FROM assets_asset WHERE project_id = %s AND name_key = wanted.key
            AND uri >= wanted.low COLLATE "C" AND uri < wanted.high COLLATE "C" ORDER BY name_key, uri LIMIT %s
        ) AS asset
        """,
        [*map(list, zip(*searches, strict=True)), project.pk, _MAX_CANDIDATES_PER_NAME],
    )
    for number, *columns in rows:
        candidates[number].add(_build_candidate(*columns))
    return candidates


def _build_candidate(uri: str, id_: int, path: str, width: Any, height: Any, type: str, is_missing: bool) -> Candidate:
    return Candidate(uri, path, id_, (int(width), int(height)) if width else None, type, is_missing)
