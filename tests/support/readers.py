"""Reads a label file through the registry, with other files around it and no database."""

import fnmatch
import json
import posixpath
from dataclasses import dataclass
from pathlib import PurePosixPath

from curation.formats.readers import registry
from curation.formats.readers.base import InputFile, ParsedFile


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


class Around:
    def __init__(self, path, files):
        self.path, self.files = path, {name: InputFile(name, as_bytes(content)) for name, content in files.items()}

    def read(self, path):
        return self.files.get(posixpath.normpath(posixpath.join(posixpath.dirname(self.path), path)))

    def find(self, patterns):
        wanted = (str(folder / pattern) for folder in PurePosixPath(self.path).parents for pattern in patterns)
        return next((self.files[name] for each in wanted for name in fnmatch.filter(self.files, each)), None)


@dataclass
class Result:
    parsed: ParsedFile
    notes: list
    labels: dict
    fields: dict

    @property
    def boxes(self):
        return {name: [(a["label"], a.get("bbox")) for a in found] for name, found in self.labels.items()}


def read(path, content, files=None, size=(100, 50), load=True, **options):
    """Return what a file says by the name of each image, all of which have this size."""
    file = InputFile(path, as_bytes(content), neighbours=Around(path, files or {}), **options)
    parsed = registry.read_file(file)
    labels = {each.name: each.labels(size, file.notes) for each in parsed.records if each.labels and load}
    return Result(
        parsed, list(dict.fromkeys(file.notes)), labels, {each.name: each.metadata() for each in parsed.records}
    )
