"""Reads point clouds, for the server and the loader alike."""

import io
import itertools
import math
import os
import re
import struct
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from scenebox.errors import InvalidInput, SceneBoxError

Columns = dict[str, np.ndarray]

AXES = ("x", "y", "z")
MAX_POINTS = 1_000_000_000
MAX_BYTES_IN_MEMORY = 2 * 2**30
_POINTS_PER_PART = 1_000_000
_RAW_FIELDS = {"bin": (*AXES, "intensity"), "pcd.bin": (*AXES, "intensity", "ring")}
_INTENSITY_NAMES = ("scalar_intensity", "reflectance", "reflectivity")
_PLY_SIZES = {b"char": 1, b"int8": 1, b"short": 2, b"int16": 2, b"double": 8, b"float64": 8, b"int64": 8}
_MEMORY_PER_TEXT_BYTE = 8
_LONGEST_HEADER = 2**16


def read_points(file: IO[bytes], format: str) -> Iterator[Columns]:
    """The points' fields by name, in one or more parts. Points that are not finite are kept."""
    reader = {"pcd": _pcd, "ply": _ply, "las": _las, "laz": _las}.get(format)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        for columns in reader(file, size) if reader else _raw(file, _RAW_FIELDS[format]):
            named = {name.lower(): values for name, values in columns.items() if values.dtype.kind in "biuf"}
            if not named.keys() >= set(AXES):
                raise InvalidInput(f"The points have no x, y and z, only {', '.join(named)[:200] or 'nothing'}.")
            if other := next((name for name in _INTENSITY_NAMES if name in named and "intensity" not in named), None):
                named["intensity"] = named.pop(other)
            yield named
    except ImportError as error:
        raise SceneBoxError(f"Reading .{format} needs {error.name}. Install SceneBox with its [lidar] extra.") from None
    except (SceneBoxError, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # The readers raise many types on damaged input; the one for LAZ even panics.
        reason = " ".join(str(error).split())[:200]
        raise InvalidInput(f"The file is not a {format.upper()} point cloud, or is damaged: {reason}.") from None


def read_point_array(data: bytes | memoryview, format: str, fields: Sequence[str] | None = None) -> np.ndarray:
    """`[points, fields]`: by default x, y, z, and intensity if there is one. Doubles stay doubles, as LAS needs."""
    parts = []
    for columns in read_points(io.BytesIO(data), format):
        wanted = fields or [name for name in (*AXES, "intensity") if name in columns]
        if absent := [name for name in wanted if name not in columns]:
            raise InvalidInput(f"its points have no {absent[0]!r}, only {', '.join(columns)}")
        dtype = np.float64 if any(columns[name].dtype.itemsize > 4 for name in wanted) else np.float32
        parts.append(np.stack([columns[name] for name in wanted], axis=1, dtype=dtype))
    return np.concatenate(parts)


def _raw(file: IO[bytes], fields: Sequence[str]) -> Iterator[Columns]:
    while data := file.read(4 * len(fields) * _POINTS_PER_PART):
        yield dict(zip(fields, np.frombuffer(data, "<f4").reshape(-1, len(fields)).T, strict=True))


def _las(file: IO[bytes], size: int) -> Iterator[Columns]:
    import laspy

    # The parallel reader's threads would not survive a fork.
    with laspy.open(file, closefd=False, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        declared, found = reader.header.point_count, 0
        if declared > MAX_POINTS:
            raise InvalidInput(f"The file has {declared:,} points; the limit is {MAX_POINTS:,}.")
        per_part = min(_POINTS_PER_PART, 2**26 // reader.header.point_format.size)
        while True:
            points = reader.read_points(per_part)
            found += len(points)
            names = [*AXES, *(name for name in points.point_format.dimension_names if name not in "XYZ")]
            yield {name: values for name in names if (values := np.asarray(points[name])).ndim == 1}
            if len(points) < per_part or found >= declared:
                break
    _check_count(found, declared)


def _pcd(file: IO[bytes], size: int) -> Iterator[Columns]:
    from pypcd4 import MetaData, PointCloud

    _refuse_if_huge(size)
    end = re.search(rb"^DATA[^\n]*\n", start := file.read(_LONGEST_HEADER), re.MULTILINE)
    if end is None:
        raise InvalidInput("The file is not a PCD point cloud: it has no header that ends with a DATA line.")
    lines = [line.strip() for line in start[: end.end()].decode(errors="replace").splitlines()]
    lines = ["VERSION 0.7", *(line for line in lines if line and not line.startswith(("#", "VERSION")))]
    if not any(line.startswith("COUNT") for line in lines):  # The library takes only the newest, full header.
        lines[:0] = ["COUNT" + " 1" * (len(line.split()) - 1) for line in lines if line.startswith("FIELDS")]
    header = MetaData.parse_header(lines)
    _refuse_if_huge(max(header.points, 2**16) * sum(map(math.prod, zip(header.size, header.count, strict=True))))
    file.seek(end.end())
    if header.data.value == "ascii":
        # The library takes only single spaces between values, and no colour that is written as a float.
        declared = header.build_dtype()
        dtype = [(name, declared[name] if declared[name].kind == "f" else float) for name in declared.names or ()]
        points = np.loadtxt(file, dtype, ndmin=1) if header.points else np.empty(0, dtype)
    else:
        if header.data.value != "binary" and header.points:
            _refuse_if_huge(max(struct.unpack("<II", file.read(8))))
        file.seek(end.end())
        tidied = io.BytesIO("\n".join([*lines, ""]).encode() + file.read())
        points = PointCloud.from_fileobj(io.BufferedReader(tidied)).pc_data
    _check_count(len(points), header.points)
    yield {name: points[name] for name in points.dtype.names or () if not name.startswith("#")}


def _ply(file: IO[bytes], size: int) -> Iterator[Columns]:
    from trimesh.exchange.ply import load_ply

    vertices = load_ply(_only_vertices(file, size), fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"][
        "vertex"
    ]
    if not vertices["length"]:
        yield {name: np.empty(0, np.float32) for name in vertices["properties"]}
        return
    columns = {name: np.asarray(vertices["data"][name]).reshape(-1) for name in vertices["properties"]}
    _check_count(min(map(len, columns.values())), vertices["length"])
    yield {name: values for name, values in columns.items() if len(values) == vertices["length"]}


def _only_vertices(file: IO[bytes], size: int) -> IO[bytes]:
    """The library refuses a whole file for its comments, its faces or a last line break, none of which we need."""
    end = re.search(rb"^end_header[ \t]*\r?\n", start := file.read(_LONGEST_HEADER), re.MULTILINE)
    if end is None:
        raise InvalidInput("The file is not a PLY point cloud, or its header is damaged.")
    lines = [line.split() for line in start[: end.start()].splitlines()]
    lines = [words for words in lines if words and words[0] not in (b"comment", b"obj_info")]
    is_text = b"ascii" in lines[1]
    _refuse_if_huge(size * (_MEMORY_PER_TEXT_BYTE if is_text else 1))
    file.seek(end.end())
    properties = list(itertools.takewhile(lambda words: words[0] == b"property", lines[3:]))
    if lines[2][:2] != [b"element", b"vertex"] or any(b"list" in words for words in properties):
        body = file.read()
    else:
        lines, count = lines[: 3 + len(properties)], int(lines[2][2])
        length = min(size, count * sum(_PLY_SIZES.get(words[1].removeprefix(b"u"), 4) for words in properties))
        body = b"".join(itertools.islice(file, count)) if is_text else file.read(length)
    return io.BytesIO(b"\n".join([*map(b" ".join, lines), b"end_header", body]))


def _refuse_if_huge(size: int) -> None:
    if size > MAX_BYTES_IN_MEMORY:
        raise InvalidInput(f"The points take more than {MAX_BYTES_IN_MEMORY:,} bytes, the limit for PCD and PLY.")


def _check_count(found: int, declared: int) -> None:
    if found != declared:
        raise InvalidInput(f"The file has {found:,} points, and its header promises {declared:,}. It may be cut off.")
