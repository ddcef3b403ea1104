"""YOLO's `data.yaml` and lists of class names: where each applies, and the splits that it names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass

from curation import storage
from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.filenames import path_parts
from curation.core.batching import in_batches
from curation.formats.readers.yolo import YoloConfig, may_be_config, read_config
from curation.indexing.finder import folders_around
from curation.indexing.folders import folder_of
from curation.indexing.models import Companion
from curation.indexing.run import IndexRun
from curation.indexing.statements import ASSETS_PER_WRITE
from scenebox.errors import InvalidInput

_USUAL_NAME = re.compile(r".*/data(?:set)?\.ya?ml")


@dataclass
class PlacedConfig:
    uri: str
    config: YoloConfig
    folders: list[str]


class Configs:
    def __init__(self, configs: Iterable[PlacedConfig]) -> None:
        self._in_folder: dict[str, list[PlacedConfig]] = {}
        for placed in configs:
            for folder in placed.folders if placed.config.names else ():
                self._in_folder.setdefault(folder, []).append(placed)

    @classmethod
    def around(cls, project: Project, uris: Iterable[str]) -> "Configs":
        folders = {folder for inner in set(map(folder_of, uris)) for folder in folders_around(inner, "")}
        rows = project.companions.filter(format=Companion.CONFIG, folders__overlap=list(folders)).order_by("uri")
        return cls(
            PlacedConfig(uri, YoloConfig(**config or {}), folders or [])
            for uri, config, folders in rows.values_list("uri", "config", "folders")
        )

    def uri_of(self, config: YoloConfig) -> str:
        return next(placed.uri for found in self._in_folder.values() for placed in found if placed.config is config)

    def for_labels(self, *uris: str) -> YoloConfig | None:
        """The one of the innermost folder around a label file or its image. Raises if two there disagree."""
        folders = [folder for uri in uris for folder in folders_around(uri, "") if folder in self._in_folder]
        if not folders:
            return None
        found = self._in_folder[max(folders, key=len)]
        first, *others = [placed for placed in found if _USUAL_NAME.fullmatch(placed.uri)] or found
        if other := next((placed for placed in others if placed.config.names != first.config.names), None):
            names = " and ".join(placed.uri.rpartition("/")[2] for placed in (first, other))
            raise InvalidInput(f"{names} name the classes differently. Remove one, or call the right one data.yaml.")
        return next((placed for placed in others if placed.config.keypoint_shape), first).config


def read_configs(run: IndexRun) -> None:
    unread = run.companions().filter(asset_id=None, format="").filter(uri__iregex=r"\.(ya?ml|names|labels|txt)$")
    for files in in_batches((file for file in unread.iterator() if may_be_config(file.uri)), 64):
        run.lease.check()
        contents = run.read_small(files)
        for file in files:
            _read(run, file, contents.get(file.pk))
    for file in list(run.companions().filter(format=Companion.CONFIG)):
        _apply_splits(run, file)


def _read(run: IndexRun, file: Companion, content: bytes | Exception | None) -> None:
    notes: list[str] = []
    config = None
    try:
        if isinstance(content, Exception):
            raise InvalidInput(str(content))
        config = read_config(file.uri, content, notes) if content else None
    except InvalidInput as error:
        notes.append(str(error))
    if config or notes or not file.uri.lower().endswith(".txt"):
        run.mark_read(file, Companion.CONFIG if config else Companion.NOTHING, notes)
        file.config = config and asdict(config)
        file.save(update_fields=["format", "problems", "read_by_job", "config"])


def _apply_splits(run: IndexRun, file: Companion) -> None:
    config = YoloConfig(**(file.config or {}))
    own_folder = folder_of(file.uri)
    splits_of: dict[str, set[str]] = {}
    for split, entries in config.splits.items():
        for entry in entries:
            places = [p for p in _places(own_folder, config.root, entry) if p.startswith(run.place.uri(""))]
            if folder := next((f"{place}/" for place in places if run.assets(f"{place}/").exists()), None):
                splits_of.setdefault(folder, set()).add(split)
            elif not run.project.companions.filter(uri__in=places).exists():
                run.lease.problem(run.key_of(file.uri), f"Its {split} split, {entry}, has no images in this source.")
    file.folders = [own_folder, *splits_of]
    file.save(update_fields=["folders"])
    for folder in sorted(splits_of, key=len, reverse=True):
        if len(splits_of[folder]) == 1 and folder.startswith(run.folder):
            _give_split(run, folder, *splits_of[folder])


def _places(folder: str, root: str, entry: str) -> Iterator[str]:
    """Such paths are often wrong as written: Roboflow's start with `../`, and others are of another machine."""
    entry, root = entry.replace("\\", "/"), root.replace("\\", "/")
    whole = entry if entry.startswith("/") or not root else f"{root}/{entry}"
    parts, shortest = path_parts(whole), min(2, len(path_parts(entry)))
    inside = ["/".join(parts[start:]) for start in range(len(parts) - shortest + 1)]
    for path in [whole, *inside] if root else [*inside, whole]:
        for spelling in (path, re.sub(r"\bvalid\b", "val", path), re.sub(r"\bval\b", "valid", path)):
            yield storage.resolve_dot_parts(spelling if spelling.startswith("/") else folder + spelling)


def _give_split(run: IndexRun, folder: str, split: str) -> None:
    without = run.assets(folder).exclude(metadata__has_key="split").order_by("uri").values_list("uri", flat=True)
    uris: Sequence[str] = [""]
    while uris := list(without.filter(uri__gt=uris[-1])[:ASSETS_PER_WRITE]):
        run.write([AssetChange(uri, defaults={"split": split}) for uri in uris])
        run.lease.checkpoint(None)
