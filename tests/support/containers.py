"""Writes WebDataset tars and Parquet files with images inside."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as parquet

from tests.support.images import encoded, picture

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def jpeg(seed):
    return encoded(picture(seed))


def tar_bytes(members):
    """Return a tar file. `members` has names and contents, as a dict or as pairs. A dict as content becomes JSON."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            text = json.dumps(content) if isinstance(content, dict) else content
            data = text.encode() if isinstance(text, str) else text
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return output.getvalue()


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tar_bytes(members))
    return path


def classified(*seeds):
    """Return the members of samples that are named after their seed, and have it as their class."""
    return {name: content for n in seeds for name, content in ((f"{n}.jpg", jpeg(n)), (f"{n}.cls", str(n)))}


def image_column(contents, paths=None):
    paths = paths or [None] * len(contents)
    return pa.array([{"bytes": data, "path": path} for data, path in zip(contents, paths, strict=True)], IMAGE)


def write_parquet(path, columns, features=None, **options):
    """Write the columns with the `features` that `datasets` would keep in the schema."""
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    parquet.write_table(pa.table(columns, metadata=metadata), path, **options)
    return path


def class_label(*names):
    return {"_type": "ClassLabel", "names": list(names)}
