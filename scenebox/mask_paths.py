"""Tells masks from photos by where they lie, and finds the image that each belongs to.

The client needs this too, to choose the files that it uploads.
"""

import posixpath
import re
from collections.abc import Callable, Iterator

VOC_FOLDER = re.compile(r"(?:^|(?<=/))Segmentation(?P<kind>Class|Object)\w*/")
CITYSCAPES_NAME = re.compile(r"_(?P<set>gtFine|gtCoarse)_(?P<kind>instanceIds|labelIds|labelTrainIds|color)\.png$")
OPEN_IMAGES_NAME = re.compile(r"(?:^|/)[0-9a-f]{16}_[mg][0-9a-z_]+_[0-9a-f]{8}\.png$")

_ANY_SIGN = re.compile("mask|seg|label|ann|gt|truth|trimap|panoptic", re.IGNORECASE)
_WORD = (
    r"masks?|labels?|annotations?|annots?|anns?|segmentations?|seg(?:maps?|s)?|semantic|trimaps?"
    r"|gts?|ground[_ -]?truths?"
)
_FOLDER = re.compile(
    rf"(?P<before>|.*[_ .-]|train|val|test|(?-i:.*[a-z](?=[A-Z])))(?P<word>{_WORD})"
    r"(?P<after>(?:[_ .-]?(?:dir|png|train(?:ing)?|val(?:id|idation)?|test(?:ing)?|v?[0-9]++))*)",
    re.IGNORECASE,
)
_CLASS_FOLDER = re.compile(r"(?:with|without|no|non|not)[_ .-]?", re.IGNORECASE)
_ALWAYS_MASKS = re.compile(r"Segmentation(?:Class|Object)\w*|gt(?:Fine|Coarse)\w*|stuff_\w+")
_NAME_ENDING = re.compile(r"[_.-](?:mask|seg|segmentation|labels?|gt)$", re.IGNORECASE)
_ENDING_IN_FOLDER = re.compile(r"[_.-](?i:mask|seg|segmentation|labels?|gt|manual1)$|_L$")
_IMAGE_WORDS = ("images", "image", "imgs", "img")
_IMAGE_FOLDERS = (*_IMAGE_WORDS, "Images", "JPEGImages", "PNGImages", "photos", "frames", "rgb", "originals")
_IMAGE_SUFFIXES = (".jpg", ".png", ".jpeg", ".JPG", ".tif", ".tiff", ".bmp")
_MAX_FOLDERS_SEARCHED = 4


def is_mask(path: str, exists: Callable[[str], bool]) -> bool:
    """Return whether a picture lies where masks do. A folder such as `masks` counts only beside one of images."""
    if OPEN_IMAGES_NAME.search(path):
        return True
    if not _ANY_SIGN.search(path):
        return False
    if VOC_FOLDER.search(path) or CITYSCAPES_NAME.search(path):
        return True
    *folders, name = path.split("/")
    if is_panoptic(path):
        json_files = (f"{posixpath.dirname(path)}.json", _join([*folders[:-1], "annotations"]) + f"{folders[-1]}.json")
        return folders[-2:-1] == ["annotations"] or any(map(exists, json_files))
    if span := _find_mask_folders(folders):
        if folders[span.start] == "annotations" and folders[span.stop - 1].startswith("stuff_"):
            return True
        if any(map(exists, _guess_image_folders(folders, span))):
            return True
    stem, count = _NAME_ENDING.subn("", posixpath.splitext(name)[0])
    return bool(count) and any(exists(_join(folders) + stem + suffix) for suffix in _IMAGE_SUFFIXES)


def is_panoptic(path: str) -> bool:
    return "panoptic" in posixpath.basename(posixpath.dirname(path)).lower()


def locate_image(uri: str) -> str:
    """Return the address that a plain label file would have: `masks/a_mask.png` gives `labels/a.png`."""
    *folders, name = CITYSCAPES_NAME.sub("_leftImg8bit.png", uri).split("/")
    stem, suffix = posixpath.splitext(name)
    span = _find_mask_folders(folders)
    if not span:
        return _join(folders) + _NAME_ENDING.sub("", stem) + suffix
    # Only a split's name is kept, since `PedMasks` goes with `PNGImages`, but `train_masks` not with `val_images`.
    splits = re.findall(
        r"(?<![a-z])(?:train(?!val)|val|test)(?:ing|idation|id)?", "/".join(folders[span.start : span.stop]).lower()
    )
    folders[span.start : span.stop] = ["_".join(["labels", *splits[-1:]])]
    return _join(folders) + _ENDING_IN_FOLDER.sub("", stem) + suffix


def get_mask_folder_name(path: str) -> str:
    """Return the name of the folder that holds a set of masks, or "masks" if they lie beside their images."""
    *folders, _ = path.split("/")
    span = _find_mask_folders(folders)
    return folders[span.stop - 1] if span else "masks"


def _find_mask_folders(folders: list[str]) -> range:
    """Return the positions of the innermost folders that are named for masks, as `annotations/trimaps` are."""
    for stop in range(len(folders), max(0, len(folders) - _MAX_FOLDERS_SEARCHED), -1):
        if folders[stop - 1] in _IMAGE_FOLDERS:
            break
        if _is_mask_folder(folders[stop - 1]):
            outer = folders[stop - 2] if stop > 1 else ""
            is_nested = outer.lower() in ("annotations", "labels", "masks") or outer.startswith(("gtFine", "gtCoarse"))
            return range(stop - 1 - is_nested, stop)
    return range(0)


def _is_mask_folder(name: str) -> bool:
    match = _FOLDER.fullmatch(name)
    return bool(_ALWAYS_MASKS.fullmatch(name) or (match and not _CLASS_FOLDER.fullmatch(match["before"])))


def _guess_image_folders(folders: list[str], span: range) -> Iterator[str]:
    """Yield where the images of a folder of masks may lie: `train_masks` gives `images`, `train_images` and `train`."""
    names = [*_IMAGE_FOLDERS, "Image", "RGB", "data"]
    match = _FOLDER.fullmatch(folders[span.start])
    if match and (match["before"] or match["after"]):
        words = [word.title() if match["word"].istitle() else word for word in _IMAGE_WORDS]
        names = [match["before"] + word + match["after"] for word in words] + names
        names.append((match["before"] + match["after"]).strip("_ .-"))
    return (_join([*folders[: span.start], name]) for name in names)


def _join(folders: list[str]) -> str:
    return "".join(f"{folder}/" for folder in folders)
