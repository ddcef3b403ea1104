"""Writes small images and label files, and reads back what SceneBox made of them."""

import io
import json

import numpy as np
from PIL import Image, ImageOps


def picture(seed, size=(32, 24)):
    noise = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def encoded(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write_image(path, seed=0, size=(32, 24)):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(picture(seed, size), "PNG" if path.suffix == ".png" else "JPEG"))
    return path


def write_images(folder, count, size=(32, 24)):
    return [write_image(folder / f"{number:04}.jpg", number, size) for number in range(count)]


def pillow_pixels(path):
    """Return the upright pixels that Pillow decodes, with the shape `[3, H, W]`."""
    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB")).transpose(2, 0, 1)


def write_coco(path, labels, categories=None, **image_fields):
    """Write a COCO file. `labels` maps each file name to its annotation records."""
    images = [{"id": number, "file_name": name, **image_fields} for number, name in enumerate(labels)]
    annotations = [
        {"image_id": number, "category_id": 1, **record}
        for number, records in enumerate(labels.values())
        for record in records
    ]
    categories = [{"id": id_, "name": name} for id_, name in (categories or {1: "cat", 2: "dog"}).items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def by_path(sec, query=""):
    return {asset["metadata"]["asset"]["path"]: asset for asset in sec.search(query)}


def streamed(streamable_set, **options):
    """Stream one epoch, check that each sample came once, and return `{path: (image, metadata, annotations)}`."""
    loader = streamable_set.pytorch_dataloader(batch_size=7, **options)
    samples = [sample for batch in loader for sample in zip(*batch, strict=True)]
    found = {sample[1]["asset"]["path"]: sample for sample in samples}
    assert len(found) == len(samples) == len(streamable_set)
    return found


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def voc_text(*objects, filename=""):
    """Return a Pascal VOC document. Each object is a label followed by four corner coordinates."""
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    listed = "".join(f"<object><name>{label}</name>{box.format(*corners)}</object>" for label, *corners in objects)
    return f"<annotation><filename>{filename}</filename>{listed}</annotation>"


def labels_by_path(sec):
    return {path: [a["label"] for a in asset["annotations"]] for path, asset in by_path(sec).items()}


def fields_by_path(sec):
    """Return each asset's metadata without the built-in `asset` fields."""
    return {path: {k: v for k, v in asset["metadata"].items() if k != "asset"} for path, asset in by_path(sec).items()}


def reasons(report):
    return " | ".join(problem["reason"] for problem in report.problems)
