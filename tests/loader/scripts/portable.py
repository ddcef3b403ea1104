"""Uses the client and the loader where `without_unix/sitecustomize.py` has taken away what Windows lacks."""

import importlib
import multiprocessing
import os
import pkgutil
import sys
import warnings
from pathlib import Path

from harness import OPTIONS, report

import scenebox
from scenebox.clients import SceneEngineClient
from scenebox.loader import StreamableSet


def describe_process(metadata):
    return metadata | {"pid": os.getpid(), "has_unix": hasattr(os, "pread") or bool(sys.modules["fcntl"])}


def stream(streamable_set, **options):
    """Return what two epochs with an empty cache gave, and whether the second needed the store."""
    loader = streamable_set.pytorch_dataloader(
        4, shuffle=True, image_size=(128, 128), metadata_transform=describe_process, cache_limit="1GB", **options
    )
    batches = [batch for _ in range(2) for batch in loader]
    entries = [entry for _, metadata, _ in batches for entry in metadata]
    return {
        "samples": [entry["asset"]["path"] for entry in entries],
        "pixels": [int(image.sum()) for images, _, _ in batches for image in images],
        "in_caller": sorted({entry["pid"] == os.getpid() for entry in entries}),
        "has_unix": any(entry["has_unix"] for entry in entries),
        "fetched_again": loader.stats.bytes_fetched,
    }


if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    warnings.filterwarnings("error", category=scenebox.SceneBoxWarning)
    warnings.filterwarnings("error", category=EncodingWarning, module="scenebox")
    need_extras = ("scenebox.loader.tensorflow", "scenebox.loader.pytorch.vision", "scenebox.local_server")
    for module in pkgutil.walk_packages(scenebox.__path__, "scenebox."):
        if module.name not in need_extras:
            importlib.import_module(module.name)

    sec = SceneEngineClient(OPTIONS["token"], OPTIONS["url"], OPTIONS["project"])
    sec.export_set("all", "coco", "export")
    sec.get_streamable_set("all").save_manifest("manifest")
    streamable_set = StreamableSet.from_manifest("manifest", sec.public_key())
    dataset = streamable_set.pytorch_dataset(shuffle=True)
    report(
        {
            "count": sec.count(""),
            "exported": len(list(Path("export").rglob("*.jpg"))),
            "threads": stream(streamable_set, cache_dir="for threads"),
            "workers": stream(streamable_set, cache_dir="for workers", num_workers=2, persistent_workers=True),
            "dataset": [[metadata["asset"]["path"] for _, metadata, _ in dataset] for _ in range(2)],
        }
    )
