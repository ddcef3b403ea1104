"""Keeps a camera's intrinsics true of the pixels that the loader delivers, or takes them out of the metadata."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from PIL import Image

from scenebox.geometry import Size
from scenebox.loader.alignment import find_moves, is_all_torchvision
from scenebox.loader.backend import get_shape
from scenebox.loader.options import StreamOptions
from scenebox.sensors import map_intrinsics

_MAX_BANDS = 4
_REMEDY = "Resize with image_size, or move the pixels in a transform= that also changes the intrinsics."
_IF_UNMOVED = f"They are right only if it has moved no pixel. {_REMEDY}"


def fit_intrinsics(metadata: Any, scale: Sequence[float], shift: Sequence[float] = (0, 0)) -> None:
    """Change a sample's intrinsics, if it has any, for a picture that has been scaled and then shifted."""
    calibration = _find_calibration(metadata)
    if "intrinsics" in calibration and (*scale, *shift) != (1, 1, 0, 0):
        calibration["intrinsics"] = map_intrinsics(calibration["intrinsics"], scale, shift)


class IntrinsicsCheck:
    """Follows what a loader's functions do to a calibrated picture. Only `transform` can change the intrinsics."""

    def __init__(self, options: StreamOptions, channels_last: bool, warn: Callable[[str], None]) -> None:
        self._functions = {option: getattr(options, option) for option in ("augment", "transform", "asset_transform")}
        self._channels_last = channels_last
        self._warn = warn

    @cached_property
    def _effects(self) -> dict[str, tuple[list[str], bool]]:
        """Return each function's moves, and whether all that it does is known. Only calibrated pictures need this."""
        return {option: (find_moves(each), is_all_torchvision(each)) for option, each in self._functions.items()}

    def watch(self, option: str, image: Any, metadata: Any) -> Callable[[Any, Any], None] | None:
        """Return a function that mends the metadata after the option's function, if the picture has intrinsics."""
        intrinsics = _find_calibration(metadata).get("intrinsics")
        if intrinsics is None:
            return None
        size, before = self._get_size(image), copy.deepcopy(intrinsics)

        def mend(new_image: Any, new_metadata: Any) -> None:
            after = _find_calibration(new_metadata).get("intrinsics")
            if option != "transform" or (isinstance(after, list) and after == before):
                self._mend(option, size, self._get_size(new_image), new_metadata)

        return mend

    def _mend(self, option: str, size: Size | None, new_size: Size | None, metadata: Any) -> None:
        moves, is_known = self._effects[option]
        # The user's own `transform` may move only some pictures, and change the intrinsics of those.
        if moves and (is_known or option != "transform"):
            reason = f"has {moves[0]}, which moves the pixels"
        elif is_known and size and new_size:
            fit_intrinsics(metadata, (new_size[1] / size[1], new_size[0] / size[0]))
            return
        elif option == "augment":
            reason = "is a function that the loader does not know, which may move the pixels"
        elif option == "asset_transform" and size and new_size != size:
            reason = "changes the picture's size"
        else:
            # They may well be right, as after a change of colours, or padding to the right and below.
            if option == "asset_transform":
                self._warn(f"asset_transform gets only the picture, so it cannot change the intrinsics. {_IF_UNMOVED}")
            elif moves:
                self._warn(f"transform has {moves[0]}, and leaves some intrinsics as they were. {_IF_UNMOVED}")
            elif new_size != size:
                self._warn(f"transform changes a picture's size or layout, and not its intrinsics. {_IF_UNMOVED}")
            return
        _find_calibration(metadata).pop("intrinsics", None)
        self._warn(f"{option} {reason}, so the cameras' intrinsics are taken out of the metadata. {_REMEDY}")

    def _get_size(self, image: Any) -> Size | None:
        if isinstance(image, Image.Image):
            return image.height, image.width
        shape = get_shape(image)[-3:]  # A clip has its frames on an axis before these.
        if len(shape) != 3:
            return shape if len(shape) == 2 else None
        # A function may turn the channels to either end.
        is_first, is_last = shape[0] <= _MAX_BANDS, shape[2] <= _MAX_BANDS
        return shape[:2] if (self._channels_last if is_first == is_last else is_last) else shape[1:]


def _find_calibration(metadata: Any) -> dict[str, Any]:
    """Return the calibration, or an empty dict. The metadata may be whatever a transform has made of it."""
    for key in ("asset", "calibration"):
        metadata = metadata.get(key) if isinstance(metadata, dict) else None
    return metadata if isinstance(metadata, dict) else {}
