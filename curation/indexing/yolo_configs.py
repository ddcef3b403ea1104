"""Reads YOLO's `data.yaml` and lists of class names, finds where each applies, and applies the splits that it names."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

from django.db.models import Q

from curation import storage
from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.filenames import path_parts
from curation.core.batching import in_batches
from curation.formats.readers.base import InputFile
from curation.formats.readers.label_signs import describe_unread_labels
from curation.formats.readers.ros_metadata import is_bag_metadata
from curation.formats.readers.yolo import YoloConfig, may_be_config, read_config
from curation.indexing.asset_records import ASSETS_PER_WRITE
from curation.indexing.folders import get_folder, iter_parent_folders
from curation.indexing.index_run import IndexRun, ReadResult
from curation.indexing.links import FolderLinks
from curation.indexing.models import AuxiliaryFile
from scenebox.errors import InvalidInput

_USUAL_NAME = re.compile(r".*/data(?:set)?\.ya?ml")
_FILES_PER_BATCH = 64


@dataclass
class ConfigFile:
    """A config, with its address and the folders in which it applies."""

    uri: str
    config: YoloConfig
    folders: list[str]


class ConfigFinder:
    """Finds the config that names the classes of a YOLO label file."""

    def __init__(self, files: Iterable[ConfigFile]) -> None:
        self._by_folder: dict[str, list[ConfigFile]] = {}
        for file in files:
            if file.config.names:
                for folder in file.folders:
                    self._by_folder.setdefault(folder, []).append(file)

    @classmethod
    def load(cls, project: Project, uris: Iterable[str]) -> "ConfigFinder":
        """Load the indexed configs that could apply to any of the URIs."""
        parents = {parent for folder in set(map(get_folder, uris)) for parent in iter_parent_folders(folder)}
        rows = project.auxiliary_files.filter(format=AuxiliaryFile.CONFIG, folders__overlap=list(parents))
        return cls(
            ConfigFile(uri, YoloConfig(**config or {}), folders or [])
            for uri, config, folders in rows.order_by("uri").values_list("uri", "config", "folders")
        )

    def get_uri(self, config: YoloConfig) -> str:
        return next(file.uri for files in self._by_folder.values() for file in files if file.config is config)

    def find(self, *uris: str) -> YoloConfig | None:
        """Return the config of the innermost folder around any of the URIs. Raise if two configs there disagree."""
        folders = [folder for uri in uris for folder in iter_parent_folders(uri) if folder in self._by_folder]
        if not folders:
            return None
        files = self._by_folder[max(folders, key=len)]
        first, *others = [file for file in files if _USUAL_NAME.fullmatch(file.uri)] or files
        for other in others:
            if other.config.names != first.config.names:
                names = " and ".join(file.uri.rpartition("/")[2] for file in (first, other))
                raise InvalidInput(
                    f"{names} name the classes differently. Remove one, or call the right one data.yaml."
                )
        return next((file for file in others if file.config.keypoint_shape), first).config


def read_configs(run: IndexRun) -> None:
    """Read the configs that are new or have changed, and apply the splits of all configs in the folder."""
    files_by_name = run.get_auxiliary_files().filter(asset_id=None, uri__iregex=r"\.(ya?ml|names|labels|txt)$")
    is_outdated = Q(format__in=[AuxiliaryFile.CONFIG, AuxiliaryFile.NOTHING]) & ~Q(read_with=run.stamp)
    unread = files_by_name.filter(Q(format="") | is_outdated)
    for files in in_batches((file for file in unread.iterator() if may_be_config(file.uri)), _FILES_PER_BATCH):
        run.lease.check()
        contents = run.read_small_files(files)
        for file in files:
            _save_config(run, file, contents.get(file.pk))
    for file in list(run.get_auxiliary_files().filter(format=AuxiliaryFile.CONFIG)):
        _apply_splits(run, file)


def _save_config(run: IndexRun, file: AuxiliaryFile, content: ReadResult | None) -> None:
    notes: list[str] = []
    config = None
    if isinstance(content, Exception):
        notes.append(str(content))
    elif content and is_bag_metadata(InputFile(file.uri, content)):
        return  # It is read with the tables.
    elif content:
        try:
            config = read_config(file.uri, content, notes, run.options.encoding)
        except InvalidInput as error:
            notes.append(str(error))
        if not (config or notes or file.uri.lower().endswith(".txt")):
            notes += filter(None, [describe_unread_labels(InputFile(run.get_key(file.uri), content))])
    # A text file that is no config stays unread, since it may be a split list or a table.
    if config or notes or not file.uri.lower().endswith(".txt"):
        run.mark_read(file, AuxiliaryFile.CONFIG if config else AuxiliaryFile.NOTHING, notes)
        file.config = asdict(config) if config else None
        file.save(update_fields=[*run.READ_FIELDS, "config"])


def _apply_splits(run: IndexRun, file: AuxiliaryFile) -> None:
    """Find the folder of each split, record that the config applies there, and give its assets the split."""
    config = YoloConfig(**(file.config or {}))
    own_folder = get_folder(file.uri)
    links = FolderLinks(run.project, run.source_root)
    splits_by_folder: dict[str, set[str]] = {}
    for split, entries in config.splits.items():
        for entry in entries:
            uris = [uri for uri in _guess_uris(own_folder, config.root, entry) if uri.startswith(run.source_root)]
            uris = [links.resolve(f"{uri}/")[:-1] for uri in uris]
            if folder := next((f"{uri}/" for uri in uris if run.get_assets(f"{uri}/").exists()), None):
                splits_by_folder.setdefault(folder, set()).add(split)
            elif not run.project.auxiliary_files.filter(uri__in=uris).exists():
                run.lease.problem(run.get_key(file.uri), f"Its {split} split, {entry}, has no images in this source.")
    file.folders = [own_folder, *splits_by_folder]
    file.save(update_fields=["folders"])
    for folder in sorted(splits_by_folder, key=len, reverse=True):
        if len(splits_by_folder[folder]) == 1 and folder.startswith(tuple(run.folders)):
            inner = [other for other in splits_by_folder if other != folder and other.startswith(folder)]
            _set_default_split(run, file, folder, inner, *splits_by_folder[folder])
    run.project.auxiliary_files.filter(pk=file.pk, has_base=False).update(has_base=True)


def _guess_uris(folder: str, root: str, entry: str) -> Iterator[str]:
    """Yield what a split's path could mean, the likeliest first.

    Such paths are often wrong as written: Roboflow's start with `../`, and others belong to another machine.
    """
    entry, root = entry.replace("\\", "/"), root.replace("\\", "/")
    whole = entry if entry.startswith("/") or not root else f"{root}/{entry}"
    parts = path_parts(whole)
    shortest = min(2, len(path_parts(entry)))
    endings = ["/".join(parts[start:]) for start in range(len(parts) - shortest + 1)]
    paths = [whole, *endings] if root else [*endings, whole]
    for path in paths:
        for spelling in (path, re.sub(r"\bvalid\b", "val", path), re.sub(r"\bval\b", "valid", path)):
            yield storage.resolve_dot_parts(spelling if spelling.startswith("/") else folder + spelling)


def _set_default_split(run: IndexRun, file: AuxiliaryFile, folder: str, inner_folders: list[str], split: str) -> None:
    """Give the split to the folder's assets, except those in folders that have a split of their own."""
    assets = run.get_assets(folder)
    for inner in inner_folders:
        assets = assets.exclude(uri__startswith=inner)
    if file.read_by_job != run.lease.job.pk and file.has_base:
        # An unchanged config has news only for assets that have arrived in the folder.
        moved = run.lease.job.held_files.exclude(asset_id=None).values("asset_id")
        assets = assets.filter(~Q(metadata__has_key="split") | Q(pk__in=moved))
    ordered = assets.order_by("uri").values_list("uri", flat=True)
    after = ""
    while uris := list(ordered.filter(uri__gt=after)[:ASSETS_PER_WRITE]):
        run.write([AssetChange(uri, defaults={"split": split}, imported=True, imported_from=file.pk) for uri in uris])
        run.lease.checkpoint(None)
        after = uris[-1]
