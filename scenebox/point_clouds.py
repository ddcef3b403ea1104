"""Reads PCD, PLY, LAS and raw point clouds, for the server and the loader alike."""

import io
import itertools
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
_PLY_TYPE_BYTES = {b"char": 1, b"int8": 1, b"short": 2, b"int16": 2, b"double": 8, b"float64": 8, b"int64": 8}
_MEMORY_PER_TEXT_BYTE = 8
_MAX_HEADER_BYTES = 2**16


def read_points(file: IO[bytes], format: str) -> Iterator[Columns]:
    """Yield the points in one or more parts, each a dict of columns by field name.

    Points that are not finite are kept. A damaged file raises `InvalidInput`.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        for columns in _read_parts(file, format, size):
            yield _normalize_columns(columns)
    except ImportError as error:
        raise SceneBoxError(f"Reading .{format} needs {error.name}. Install SceneBox with its [lidar] extra.") from None
    except (SceneBoxError, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # The readers raise many types on damaged input; the one for LAZ even panics.
        reason = " ".join(str(error).split())[:200]
        raise InvalidInput(f"The file is not a {format.upper()} point cloud, or is damaged: {reason}.") from None


def read_point_array(data: bytes | memoryview, format: str, fields: Sequence[str] | None = None) -> np.ndarray:
    """Return the whole cloud as a `[points, fields]` array.

    The fields default to x, y, z, and intensity if there is one. Doubles stay doubles, because LAS needs them.
    """
    parts = []
    for columns in read_points(io.BytesIO(data), format):
        wanted = fields or [name for name in (*AXES, "intensity") if name in columns]
        if absent := [name for name in wanted if name not in columns]:
            raise InvalidInput(f"its points have no {absent[0]!r}, only {', '.join(columns)}")
        dtype = np.float64 if any(columns[name].dtype.itemsize > 4 for name in wanted) else np.float32
        parts.append(np.stack([columns[name] for name in wanted], axis=1, dtype=dtype))
    return np.concatenate(parts)


def _read_parts(file: IO[bytes], format: str, size: int) -> Iterator[Columns]:
    if format == "pcd":
        return _read_pcd(file, size)
    if format == "ply":
        return _read_ply(file, size)
    if format in ("las", "laz"):
        return _read_las(file)
    return _read_raw(file, _RAW_FIELDS[format])


def _normalize_columns(columns: Columns) -> Columns:
    """Keep the numeric columns under lower-case names, and give the intensity one name in all formats."""
    numeric = {name.lower(): values for name, values in columns.items() if values.dtype.kind in "biuf"}
    if not numeric.keys() >= set(AXES):
        raise InvalidInput(f"The points have no x, y and z, only {', '.join(numeric)[:200] or 'nothing'}.")
    for name in _INTENSITY_NAMES:
        if name in numeric and "intensity" not in numeric:
            numeric["intensity"] = numeric.pop(name)
    return numeric


def _read_raw(file: IO[bytes], fields: Sequence[str]) -> Iterator[Columns]:
    while data := file.read(4 * len(fields) * _POINTS_PER_PART):
        yield dict(zip(fields, np.frombuffer(data, "<f4").reshape(-1, len(fields)).T, strict=True))


def _read_las(file: IO[bytes]) -> Iterator[Columns]:
    import laspy

    # The parallel reader's threads would not survive a fork.
    with laspy.open(file, closefd=False, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        declared = reader.header.point_count
        if declared > MAX_POINTS:
            raise InvalidInput(f"The file has {declared:,} points; the limit is {MAX_POINTS:,}.")
        per_part = min(_POINTS_PER_PART, 2**26 // reader.header.point_format.size)
        count = 0
        while True:
            points = reader.read_points(per_part)
            count += len(points)
            names = [*AXES, *(name for name in points.point_format.dimension_names if name not in "XYZ")]
            columns = {name: np.asarray(points[name]) for name in names}
            yield {name: values for name, values in columns.items() if values.ndim == 1}
            if len(points) < per_part or count >= declared:
                break
    _check_count(count, declared)


def _read_pcd(file: IO[bytes], size: int) -> Iterator[Columns]:
    from pypcd4 import MetaData, PointCloud

    _check_size(size)
    start = file.read(_MAX_HEADER_BYTES)
    end = re.search(rb"^DATA[^\n]*\n", start, re.MULTILINE)
    if end is None:
        raise InvalidInput("The file is not a PCD point cloud: it has no header that ends with a DATA line.")
    lines = _complete_pcd_header(start[: end.end()])
    header = MetaData.parse_header(lines)
    point_bytes = sum(field_bytes * count for field_bytes, count in zip(header.size, header.count, strict=True))
    _check_size(max(header.points, 2**16) * point_bytes)
    file.seek(end.end())
    if header.data.value == "ascii":
        # The library takes only single spaces between values, and no colour that is written as a float.
        declared = header.build_dtype()
        dtype = [(name, declared[name] if declared[name].kind == "f" else float) for name in declared.names or ()]
        points = np.loadtxt(file, dtype, ndmin=1) if header.points else np.empty(0, dtype)
    else:
        if header.data.value != "binary" and header.points:
            # Compressed data starts with its size before and after inflating.
            _check_size(max(struct.unpack("<II", file.read(8))))
        file.seek(end.end())
        tidied = io.BytesIO("\n".join([*lines, ""]).encode() + file.read())
        points = PointCloud.from_fileobj(io.BufferedReader(tidied)).pc_data
    _check_count(len(points), header.points)
    yield {name: points[name] for name in points.dtype.names or () if not name.startswith("#")}


def _complete_pcd_header(header: bytes) -> list[str]:
    """Return the header's lines in the newest, full form, which is the only one that pypcd4 accepts."""
    lines = [line.strip() for line in header.decode(errors="replace").splitlines()]
    lines = ["VERSION 0.7", *(line for line in lines if line and not line.startswith(("#", "VERSION")))]
    if any(line.startswith("COUNT") for line in lines):
        return lines
    count_lines = ["COUNT" + " 1" * (len(line.split()) - 1) for line in lines if line.startswith("FIELDS")]
    return count_lines + lines


def _read_ply(file: IO[bytes], size: int) -> Iterator[Columns]:
    from trimesh.exchange.ply import load_ply

    mesh = load_ply(_strip_to_vertices(file, size), fix_texture=False, skip_materials=True)
    vertices = mesh["metadata"]["_ply_raw"]["vertex"]
    if not vertices["length"]:
        yield {name: np.empty(0, np.float32) for name in vertices["properties"]}
        return
    columns = {name: np.asarray(vertices["data"][name]).reshape(-1) for name in vertices["properties"]}
    _check_count(min(map(len, columns.values())), vertices["length"])
    yield {name: values for name, values in columns.items() if len(values) == vertices["length"]}


def _strip_to_vertices(file: IO[bytes], size: int) -> IO[bytes]:
    """Return the PLY file with only its vertices, where they can be told apart.

    trimesh may refuse a whole file for its comments, its faces or a last line break, none of which is needed.
    """
    start = file.read(_MAX_HEADER_BYTES)
    end = re.search(rb"^end_header[ \t]*\r?\n", start, re.MULTILINE)
    if end is None:
        raise InvalidInput("The file is not a PLY point cloud, or its header is damaged.")
    lines = [line.split() for line in start[: end.start()].splitlines()]
    lines = [words for words in lines if words and words[0] not in (b"comment", b"obj_info")]
    is_text = b"ascii" in lines[1]
    _check_size(size * _MEMORY_PER_TEXT_BYTE if is_text else size)
    file.seek(end.end())
    properties = list(itertools.takewhile(lambda words: words[0] == b"property", lines[3:]))
    if lines[2][:2] != [b"element", b"vertex"] or any(b"list" in words for words in properties):
        body = file.read()
    else:
        count = int(lines[2][2])
        lines = lines[: 3 + len(properties)]
        vertex_bytes = sum(_PLY_TYPE_BYTES.get(words[1].removeprefix(b"u"), 4) for words in properties)
        body = b"".join(itertools.islice(file, count)) if is_text else file.read(min(size, count * vertex_bytes))
    return io.BytesIO(b"\n".join([*map(b" ".join, lines), b"end_header", body]))


def _check_size(size: int) -> None:
    if size > MAX_BYTES_IN_MEMORY:
        raise InvalidInput(f"The points take more than {MAX_BYTES_IN_MEMORY:,} bytes, the limit for PCD and PLY.")


def _check_count(count: int, declared: int) -> None:
    if count != declared:
        raise InvalidInput(f"The file has {count:,} points, and its header promises {declared:,}. It may be cut off.")
