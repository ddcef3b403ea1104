"""Small drives for the loader's tests, whose every file tells where in the drive it belongs."""

import numpy as np
from PIL import Image

from curation.formats.images import read_image_info
from scenebox.loader.frames import FRAME_COLUMNS, FrameSource, build_frame_table
from scenebox.loader.options import FrameOptions
from scenebox.sensors import project_points
from tests.support.columns import make_entries, make_handle
from tests.support.images import encoded
from tests.support.media import sweep

SIZES = {"front": (64, 48), "side": (40, 56), "depth": (32, 24)}
SENSORS = ["depth", "front", "lidar", "side"]
MARK = [8, 12, 8, 8]
"""Each picture has a white square in this box."""
POINT = [-1, 0.5, 10]
"""Each camera sees this point of its own coordinates in the middle of that square."""
INTRINSICS = [[50.0, 0.0, 16.5], [0.0, 40.0, 13.5], [0.0, 0.0, 1.0]]


def make_file(sensor, step):
    """Return the bytes of a picture whose corner has the step's number, or of a sweep with 10 more points than that."""
    if sensor == "lidar":
        return sweep(10 + step, seed=step).tobytes()
    is_depth = sensor == "depth"
    pixels = np.full(SIZES[sensor][::-1], step, np.uint16 if is_depth else np.uint8)
    left, top, width, height = MARK
    pixels[top : top + height, left : left + width] = 65_535 if is_depth else 255
    return encoded(Image.fromarray(pixels), "PNG")


def make_annotations(sensor, step):
    label = {"label": "ab"[step % 3 == 0], "label_index": int(step % 3 == 0), "attributes": {}}
    cuboid = {"center": [step, 0, 0], "size": [1, 1, 1], "rotation": [0, 0, 0]}
    return [label | ({"type": "cuboid", "cuboid": cuboid} if sensor == "lidar" else {"type": "box", "bbox": MARK})]


def make_calibration(sensor):
    return {"ego_from_sensor": np.eye(4).tolist()} | ({} if sensor == "lidar" else {"intrinsics": INTRINSICS})


def make_sample(sequence, step, sensor):
    """Return what `FakeStore.pack` takes for one file. Without a step, it is in no frame."""
    media = make_file(sensor, step or 0)
    facts = {"type": "point_cloud", "format": "bin"} if sensor == "lidar" else read_image_info(media)
    place = {"sequence": sequence, "sensor": sensor} | ({} if step is None else {"step": step})
    asset = facts | place | {"name": f"{sensor}-{step}", "calibration": make_calibration(sensor)}
    return media, {"asset": asset}, make_annotations(sensor, step or 0)


def pack_frames(store, places, **options):
    """Pack the files at these `(sequence, step, sensor)` in a mixed order, and return their stream of frames."""
    mixed = [places[index] for index in np.random.default_rng(0).permutation(len(places))]
    samples = [make_sample(*place) for place in mixed]
    return store.pack(samples, per_shard=20, block_bytes=2_000, unit="frame", **options)


def list_places(steps_by_sequence, sensors=SENSORS):
    return [(name, step, sensor) for name, steps in steps_by_sequence.items() for step in steps for sensor in sensors]


def get_place(metadata):
    return tuple(metadata["asset"][name] for name in ("sequence", "step", "sensor"))


def measure_miss(image, metadata):
    """Return how many pixels lie between the white square's middle and where the intrinsics put `POINT`."""
    pixels = np.asarray(image.convert("L") if isinstance(image, Image.Image) else image[0], float)
    weights = pixels - pixels.min()
    rows, columns = np.indices(pixels.shape) + 0.5
    middle = [np.average(columns, weights=weights), np.average(rows, weights=weights)]
    return np.abs(project_points([POINT], metadata)[0] - middle).max()


def make_frame_source(places, sensors, window=None, edges="drop", file_bytes=1_000):
    """Return the source of rows that are at these places. It can work out orders, but has no files."""
    columns = [
        make_entries([[] if place[number] is None else [place[number]] for place in places])
        for number in range(len(FRAME_COLUMNS))
    ]
    options = FrameOptions(tuple(sensors), window and tuple(window), edges)
    return FrameSource(make_handle(len(places), file_bytes, FRAME_COLUMNS), None, options, build_frame_table(*columns))
