"""Reads masks that are pictures, such as VOC's and Cityscapes'. Each class or object in one becomes an annotation."""

import re
from functools import partial
from typing import Any

import numpy as np

from curation.formats import index_maps
from curation.formats.annotations import clean_annotations
from curation.formats.index_maps import IndexMap
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record, Size, suggests_predictions
from curation.formats.readers.label_maps import LabelMap, find_label_map
from scenebox import mask_paths
from scenebox.constants import MASK_SUFFIXES
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_BACKGROUND = re.compile(r"_*(?:background|bg|unlabell?ed|void|ignored?)_*", re.IGNORECASE)
_NO_CLASS_KEYS = ("0", "255", "#000000", "#e0e0c0")
"""Unless they are named, these stand for the background and for pixels that are to be ignored."""
_INSTANCE_BITS = 24
_MAX_MIXED_CLASSES = 64
_HOW_TO_NAME = "Add a labelmap.txt, or give mask_classes."
_VOC_NAME = re.compile(r"20(?:0[7-9]|1[0-2])_[0-9]{6}\.png")
_VOC_CLASSES = (
    "background,aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,person,"
    "pottedplant,sheep,sofa,train,tvmonitor"
)
_CITYSCAPES_CLASSES = (
    "unlabeled,ego vehicle,rectification border,out of roi,static,dynamic,ground,road,sidewalk,parking,rail track,"
    "building,wall,fence,guard rail,bridge,tunnel,pole,polegroup,traffic light,traffic sign,vegetation,terrain,sky,"
    "person,rider,car,truck,bus,caravan,trailer,train,motorcycle,bicycle"
)
_CITYSCAPES_TRAINING_CLASSES = (
    "road,sidewalk,building,wall,fence,pole,traffic light,traffic sign,vegetation,terrain,sky,person,rider,car,truck,"
    "bus,train,motorcycle,bicycle"
)
_CITYSCAPES_KINDS = ("instanceIds", "labelIds", "labelTrainIds", "color")
"""These pictures of one image repeat each other. Each holds all that the later ones do."""
_CITYSCAPES_FIRST_OBJECT_CLASS = 24


def _build_voc_palette() -> dict[str, str]:
    """Return the number of each of VOC's colours. Its bits are dealt out to red, green and blue, from the top."""
    palette = {}
    for number in range(256):
        channels = (sum((number >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3)) for channel in range(3))
        palette[f"#{bytes(channels).hex()}"] = str(number)
    return palette


_VOC_PALETTE = _build_voc_palette()


def _read(file: InputFile) -> ParsedFile:
    if not file.is_paired or _is_repeated_by_another(file):
        return ParsedFile("masks", [Record("")])
    label_map = _choose_label_map(file)
    picture = _decode(file, label_map)
    classes = [name for name in label_map.classes if not _BACKGROUND.fullmatch(name)]
    parsed = ParsedFile("masks", [Record("", partial(_load_annotations, file, picture, label_map))], classes)
    parsed.spare_label_source = mask_paths.get_mask_folder_name(file.path)
    if suggests_predictions(parsed.spare_label_source):
        parsed.label_sources = [parsed.spare_label_source]
    elif "_gtCoarse_" in file.name and _read_counterpart(file, file.path.replace("gtCoarse", "gtFine")):
        parsed.label_sources = ["gtCoarse"]
    return parsed


def _is_repeated_by_another(file: InputFile) -> bool:
    """Return whether the image has a mask which says more, or which is read together with this one."""
    if match := mask_paths.CITYSCAPES_NAME.search(file.name):
        better = _CITYSCAPES_KINDS[: _CITYSCAPES_KINDS.index(match["kind"])]
        return any(file.read_neighbour(f"{file.name[: match.start('kind')]}{kind}.png") for kind in better)
    return _read_counterpart(file, file.path.replace("SegmentationObject", "SegmentationClass")) is not None


def _read_counterpart(file: InputFile, path: str) -> InputFile | None:
    """Return another file of the source by its path there, unless that is this file's own."""
    return None if path == file.path else file.read_neighbour("../" * file.path.count("/") + path)


def _decode(file: InputFile, label_map: LabelMap) -> IndexMap:
    picture = index_maps.decode_index_map(file.data)
    if not index_maps.has_continuous_tones(picture):
        return picture
    # Classes can be as finely mixed as a photo's shades, but then they have names, and are fewer.
    keys = set(
        _get_keys(picture, set(np.unique(picture.values)[: _MAX_MIXED_CLASSES + 1].tolist()), label_map).values()
    )
    if len(keys) <= _MAX_MIXED_CLASSES and not keys.difference(label_map.names, _NO_CLASS_KEYS):
        return picture
    if hardened := index_maps.harden_edges(picture):
        file.notes.append("The mask has soft edges. Pixels that are more than half white count as inside.")
        return hardened
    pattern = file.path.rpartition("/")[0] + "/*" + file.suffix if "/" in file.path else file.name
    raise InvalidInput(
        "It lies where masks do, but has the shades of a photo, so it gives no labels. "
        f'If it is a photo, index with include=["{pattern}"] to make it an asset.'
    )


def _choose_label_map(file: InputFile) -> LabelMap:
    if given := file.class_names or file.options.mask_classes:
        return LabelMap(given)
    if match := mask_paths.CITYSCAPES_NAME.search(file.name):
        return _number(_CITYSCAPES_TRAINING_CLASSES if match["kind"] == "labelTrainIds" else _CITYSCAPES_CLASSES)
    label_map = find_label_map(file)
    if not label_map.names and _VOC_NAME.fullmatch(file.name) and "SegmentationClass" in file.path:
        return _number(_VOC_CLASSES)
    if label_map.is_plain_list and label_map.names and not _BACKGROUND.fullmatch(first := label_map.names["0"]):
        if len(label_map.names) == 1:
            return LabelMap({"1": first})
        file.notes.append(
            f"The value 0 is read as {first!r}, the first name in {label_map.path}. "
            'If 0 is the background, give mask_classes, or start the list with "background".'
        )
    return label_map


def _number(names: str) -> LabelMap:
    return LabelMap({str(number): name for number, name in enumerate(names.split(","))})


def _load_annotations(
    file: InputFile, picture: IndexMap, label_map: LabelMap, size: Size | None, notes: list[str]
) -> list[Annotation]:
    picture, instances = _separate_instances(file, picture, notes)
    values = picture.values if instances is None else picture.values.astype(np.int64) << _INSTANCE_BITS | instances
    shift = 0 if instances is None else _INSTANCE_BITS
    masks = index_maps.cut_into_masks(values)
    keys = _get_keys(picture, {value >> shift for value in masks}, label_map)
    labels = _name_keys(set(keys.values()), label_map, mask_paths.VOC_FOLDER.search(file.path) is not None, notes)
    annotations = []
    for value, mask in masks.items():
        key, instance = keys[value >> shift], value % 2**shift
        if key in labels:
            attributes: dict[str, Any] = {"category_id": int(key)} if key.isdecimal() else {}
            if instance:
                attributes["instance_id"] = instance
            elif file.name.endswith("_instanceIds.png") and value >> shift >= _CITYSCAPES_FIRST_OBJECT_CLASS:
                attributes["iscrowd"] = 1
            annotations.append({"label": labels[key], "mask": mask, "attributes": attributes})
    return clean_annotations(annotations, notes)


def _separate_instances(file: InputFile, picture: IndexMap, notes: list[str]) -> tuple[IndexMap, np.ndarray | None]:
    """Return the picture of the classes and, if the layout has them, the objects' numbers, with 0 for none."""
    if file.name.endswith("_instanceIds.png"):
        is_object = picture.values >= 1_000
        classes = np.where(is_object, picture.values // np.int32(1_000), picture.values)
        return IndexMap(classes), np.where(is_object, picture.values, 0)
    is_alone = "SegmentationObject" in file.path
    other = file if is_alone else _read_counterpart(file, file.path.replace("SegmentationClass", "SegmentationObject"))
    if other is None:
        return picture, None
    objects = picture if is_alone else index_maps.decode_index_map(other.data)
    if objects.values.shape != picture.values.shape or index_maps.has_continuous_tones(objects):
        notes.append(f"{other.path} is no mask of the same size, so objects of one class are not told apart.")
        return picture, None
    distinct, positions = np.unique(objects.values, return_inverse=True)
    keys = _get_keys(objects, set(distinct.tolist()), LabelMap())
    numbers = [
        0 if key in _NO_CLASS_KEYS else int(key) if key.isdecimal() else value for value, key in sorted(keys.items())
    ]
    instances = np.array(numbers, np.int64)[positions].reshape(objects.values.shape)
    return (IndexMap((instances > 0).astype(np.uint8)) if is_alone else picture), instances


def _get_keys(picture: IndexMap, values: set[int], label_map: LabelMap) -> dict[int, str]:
    """Return what a label map would call each value: its colour if the map goes by those, and else its number."""
    numbers = {value: str(value) for value in values}
    if not (picture.is_color or picture.palette):
        return numbers
    colors = {value: f"#{picture.palette[value] if picture.palette else value:06x}" for value in values}
    has_colors = any(key.startswith("#") for key in label_map.names)
    if picture.is_color:
        is_voc = not has_colors and all(color in _VOC_PALETTE for color in colors.values())
        return {value: _VOC_PALETTE[color] for value, color in colors.items()} if is_voc else colors
    are_named = all(color in label_map.names or color in _NO_CLASS_KEYS for color in colors.values())
    return colors if has_colors and are_named and len(set(colors.values())) == len(colors) else numbers


def _name_keys(keys: set[str], label_map: LabelMap, is_voc: bool, notes: list[str]) -> dict[str, str]:
    """Return the label for each of the keys that stands for a class."""
    names = label_map.names
    classes = [name for name in label_map.classes if not _BACKGROUND.fullmatch(name)]
    has_unnamed_255 = "255" in keys and "255" not in names and not is_voc
    is_zero_background = _BACKGROUND.fullmatch(names.get("0", "background"))
    if has_unnamed_255 and keys <= {"0", "255"} and is_zero_background:
        if len(classes) == 1:
            return {"255": classes[0]}
        if not classes:
            notes.append(
                f'No label map names the class of a black and white mask, so it is "foreground". {_HOW_TO_NAME}'
            )
            return {"255": "foreground"}
        notes.append("Its only value besides 0 is 255, which has no name, and so stands for pixels to be ignored.")
    elif has_unnamed_255 and not names:
        notes.append("The value 255 has no name, and so stands for pixels to be ignored.")
    unnamed = sorted(keys.difference(names, _NO_CLASS_KEYS), key=lambda key: (len(key), key))
    if unnamed and not names:
        notes.append(f"No label map names the mask's values, so its labels are those values. {_HOW_TO_NAME}")
    elif unnamed:
        notes += [f"The value {key} has no name, so its label is that value." for key in unnamed[:10]]
    named = {key: names[key] for key in keys if key in names and not _BACKGROUND.fullmatch(names[key])}
    return named | {key: key for key in unnamed}


def _claims(file: InputFile) -> bool:
    """Panoptic pictures and those of Open Images mean something only to the file that names them."""
    return not (mask_paths.is_panoptic(file.path) or mask_paths.OPEN_IMAGES_NAME.search(file.path))


READER = Reader(
    "masks",
    MASK_SUFFIXES,
    _claims,
    _read,
    for_one_asset=True,
    rank=55,
    claims_media=mask_paths.is_mask,
    locate_asset=mask_paths.locate_image,
)
