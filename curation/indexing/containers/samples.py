"""What the listing of a container gives, whatever its format."""

from typing import Any, NamedTuple

from curation.storage import Member
from curation.storage.uris import get_unusable_reason
from scenebox import jsontext

CLASS_SUFFIXES = (".cls", ".cls2", ".class")
_BYTES_PER_CELL_BYTE = 16
"""Parsed JSON takes about this many times the memory of its text."""


class LabelFile(NamedTuple):
    """A member that describes another."""

    name: str
    version_id: str
    kind: str
    """Problems call the member by this, as in ".json file"."""
    field: str = ""
    """If this is set, the member's metadata becomes this field, as `a.caption.txt` becomes `caption`."""
    is_shared: bool = False
    """This is true if it is named after a sample of several images, and not after this one."""


class Sample(NamedTuple):
    """One future asset. It holds only JSON values, so that a job can store it."""

    name: str
    version_id: str
    size: int
    label_files: list[LabelFile]
    row: dict[str, Any] | None = None
    """These are the other cells of its row in a Parquet file."""
    owns_labels: bool = True
    """If a row has several images, its labels are those of the first column's only."""

    @classmethod
    def from_json(cls, values: list[Any]) -> "Sample":
        sample = cls(*values)
        return sample._replace(label_files=[LabelFile(*each) for each in sample.label_files])

    def to_json(self) -> list[Any]:
        return [*self[:3], list(map(list, self.label_files)), *self[4:]]

    @property
    def weight(self) -> int:
        """Return roughly how many bytes it takes to read the sample."""
        members = (Member.parse(each.version_id) for each in self.label_files)
        text_size = len(jsontext.dumps(self.row)) + sum(member.size for member in members if member)
        return self.size + _BYTES_PER_CELL_BYTE * text_size


def clean_member_name(path: str) -> str | None:
    """Return a path as the end of a key, or None if it cannot be one."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    name = "/".join(parts)
    return None if not name or ".." in parts or len(name) > 1_000 or get_unusable_reason(name) else name


def build_version_id(member: Member, name: str, object_version: str) -> str:
    return str(member._replace(depth=name.count("/") + 1, object_version=object_version))
