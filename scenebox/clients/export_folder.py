"""Puts an export into its folder. Nothing is ever replaced but what an earlier export wrote there."""

import json
import os
from pathlib import Path

from scenebox.errors import Conflict, name_some

RECORD = ".scenebox-export.json"
_Stamps = dict[str, list[int]]


def move_into(folder: Path, made: Path, set_name: str, overwrite: bool) -> None:
    """Never merges: label files of an earlier export would be taken for part of this one."""
    earlier_set, earlier = _read_record(folder)
    new = sorted(entry.name for entry in made.iterdir())
    in_the_way = sorted(
        name for name in {*new, *(path.split("/")[0] for path in earlier)} if os.path.lexists(folder / name)
    )
    there = _stamps(folder, in_the_way)
    if foreign := [path for path in there if path not in earlier]:
        raise Conflict(f"{folder} has files that no export wrote: {name_some(foreign, most=3)}. Choose another folder.")
    if there and not overwrite and (earlier_set != set_name or any(there[path] != earlier[path] for path in there)):
        raise Conflict(
            f"{folder} has an export of another set, or one that was edited. To replace it, ask to overwrite."
        )
    (old := made.with_name("old")).mkdir()
    for name in in_the_way:
        (folder / name).rename(old / name)
    (folder / RECORD).write_text(json.dumps({"format": 1, "set": set_name, "files": _stamps(made, new)}))
    for name in new:
        (made / name).rename(folder / name)


def _read_record(folder: Path) -> tuple[str, _Stamps]:
    try:
        record = json.loads((folder / RECORD).read_text())
        return record["set"], {path: stamp for path, stamp in record["files"].items() if path[:1] not in ("", ".", "/")}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return "", {}


def _stamps(folder: Path, names: list[str]) -> _Stamps:
    """Size and time of each file. The caches that trainers leave beside labels are nobody's work."""
    paths = [path for name in names for path in (folder / name, *(folder / name).rglob("*"))]
    files = [path for path in paths if (path.is_symlink() or not path.is_dir()) and path.suffix != ".cache"]
    return {path.relative_to(folder).as_posix(): [path.lstat().st_size, path.lstat().st_mtime_ns] for path in files}
