"""Writes a PNG of class numbers for each labelled image. 0 is the background, and classes count from 1."""

import io

import numpy as np
from PIL import Image

from curation.formats.media import without_media_suffix
from curation.formats.writers.base import Export, Sample, get_user_attributes
from curation.formats.writers.split_lists import SplitLists
from scenebox import jsontext
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, draw_mask, draw_polygons

_IGNORED = 255
"""Trainers ignore the pixels of this value, so no class has it in a mask of 8 bits."""


def write(export: Export) -> None:
    names = dict(enumerate(["background", *export.classes]))
    if len(names) > 2**16:
        raise InvalidInput(f"A PNG mask holds at most {2**16 - 1:,} classes, and there are {len(export.classes):,}.")
    pixel_type = np.uint8 if len(names) <= _IGNORED else np.uint16
    if pixel_type is np.uint16:
        export.report(
            f"There are more than {_IGNORED - 1} classes, so the masks have 16 bits, which Ultralytics refuses. "
            f"{_IGNORED} is a class here, and not the value to ignore."
        )
    lists = SplitLists(export)
    for sample in export.samples():
        lists.add(sample)
        if sample.is_repeat:
            continue
        if not sample.labelled:
            export.report_loss(sample, "An unlabelled image has no mask, and Ultralytics skips it.")
            continue
        content = io.BytesIO()
        Image.fromarray(_paint(export, sample, pixel_type)).save(content, "PNG", compress_level=3)
        export.write(f"masks/{without_media_suffix(sample.file)}.png", content.getvalue())
    lists.write(masks_dir="masks", names=names)
    export.write("id2label.json", jsontext.dumps_ascii({str(value): name for value, name in names.items()}))


def _paint(export: Export, sample: Sample, pixel_type: type) -> np.ndarray:
    """Return each pixel's class. Where shapes overlap the smaller one wins, as in the loader's targets."""
    size = (sample.facts["height"], sample.facts["width"])
    regions = []
    for annotation in export.take_shapes(sample, "A PNG mask"):
        if "mask" not in annotation and "polygons" not in annotation:
            reason = f"A PNG mask cannot hold a {annotation['type']}, so its object counts as background."
        elif not (area := np.count_nonzero(_draw(annotation, size))):
            reason = "A shape that covers no pixel of its image is left out."
        else:
            regions.append((area, annotation))
            if annotation["confidence"] is not None or any(get_user_attributes(annotation).values()):
                export.report_loss(sample, "A PNG mask cannot hold an annotation's attributes or confidence.")
            continue
        export.report_loss(sample, reason)
        export.annotation_count -= 1
    if len({annotation["label"] for _, annotation in regions}) < len(regions):
        export.report_loss(sample, "A PNG mask cannot tell the objects of one class apart. COCO can.")
    classes = np.zeros(size, pixel_type)
    # Each shape is drawn again, since keeping them all would take an image's memory for each.
    for _, annotation in sorted(regions, key=lambda region: -region[0]):
        classes[_draw(annotation, size)] = annotation["label_index"] + 1
    if np.count_nonzero(classes) < sum(area for area, _ in regions):
        export.report_loss(sample, "Shapes overlap, and the smaller one gets the pixels that they share.")
    if not classes.all() and any("mask" in annotation for _, annotation in regions):
        export.report_loss(
            sample,
            f"Pixels without a class become 0, the background. So do those that were void or {_IGNORED} in an imported "
            "mask, which a trainer then does not ignore.",
        )
    return classes


def _draw(annotation: Annotation, size: tuple[int, int]) -> np.ndarray:
    covered = np.zeros(size, bool)
    if "mask" in annotation:
        draw_mask(covered, annotation["mask"])
    else:
        draw_polygons(covered, annotation["polygons"])
    return covered
