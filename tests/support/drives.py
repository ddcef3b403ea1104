"""Writes the generated drive as KITTI and as MCAP, by those formats' own rules and without SceneBox's geometry."""

import functools
import importlib
import io
import math

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from scenebox_web.demo.drive import LIDAR, PERIOD, generate_drive, make_transform

LOG_CLOCK_OFFSET = 287 * 86_400 * 10**9
KITTI_CAMERA = "CAM_FRONT"
KITTI_TYPES = {"car": "Car", "person": "Pedestrian"}
_POINT_FIELDS = ("x", "y", "z", "intensity", "ring")
_TF_PERIOD = 20_000_000

get_drive = functools.cache(generate_drive)


def write_kitti(folder, drive):
    """Write the front camera and the lidar as KITTI's object benchmark, with labels for what that camera sees.

    KITTI has no poses, so the vehicle's motion between the two sensors' times is part of each frame's calibration.
    """
    for part in ("image_2", "velodyne", "calib", "label_2"):
        (folder / "training" / part).mkdir(parents=True)
    camera, lidar = drive.sensors[KITTI_CAMERA], drive.sensors[LIDAR]
    # Labels are in the rectified coordinates of camera 0, and the other three cameras lie beside it.
    offsets = [(0, 0, 0), (-0.54, 0, 0), (0.06, -0.002, 0.005), (-0.47, 0.003, 0.004)]
    rectification = make_transform((0, 0, 0), (1.2, -0.8, 1.5))
    for frame in drive.frames:
        world_from_camera = drive.world_from_ego(frame.timestamps[KITTI_CAMERA]) @ camera.ego_from_sensor
        rectified_from_world = np.linalg.inv(world_from_camera @ make_transform(offsets[2], (0, 0, 0)))
        world_from_lidar = drive.world_from_ego(frame.timestamps[LIDAR]) @ lidar.ego_from_sensor
        matrices = {f"P{n}": camera.intrinsics @ np.column_stack([np.eye(3), at]) for n, at in enumerate(offsets)}
        matrices["R0_rect"] = rectification[:3, :3]
        matrices["Tr_velo_to_cam"] = (rectification.T @ rectified_from_world @ world_from_lidar)[:3]
        matrices["Tr_imu_to_velo"] = np.linalg.inv(lidar.ego_from_sensor)[:3]
        calibration = [f"{key}: {' '.join(f'{n:.12e}' for n in matrix.flat)}" for key, matrix in matrices.items()]
        owners = frame.pixel_owners[KITTI_CAMERA]
        labels = [_format_label(seen, owners, rectified_from_world) for seen in frame.objects if seen.track in owners]
        labels.append("DontCare -1 -1 -10 2.00 3.00 12.00 9.00 -1 -1 -1 -1000 -1000 -1000 -10")
        root, stem = folder / "training", f"{frame.step:06}"
        (root / "calib" / f"{stem}.txt").write_text("\n".join(calibration) + "\n\n")
        (root / "label_2" / f"{stem}.txt").write_text("\n".join(labels) + "\n")
        Image.fromarray(frame.pictures[KITTI_CAMERA]).save(root / "image_2" / f"{stem}.png")
        (frame.points[:, :4] / (1, 1, 1, 255)).astype("<f4").tofile(root / "velodyne" / f"{stem}.bin")
    return folder


def _format_label(tracked, owners, rectified_from_world):
    pose, (length, width, height) = rectified_from_world @ tracked.world_from_object, tracked.size
    assert np.allclose(pose[:3, 2], (0, -1, 0)), "KITTI can only describe what is upright in its camera."
    x, y, z, _ = pose @ (0, 0, -height / 2, 1)
    # A turn about the camera's y, which points down, takes the object's length from x towards -z.
    rotation_y = math.atan2(-pose[2, 0], pose[0, 0])
    alpha = math.remainder(rotation_y - math.atan2(x, z), math.tau)
    rows, columns = np.nonzero(owners == tracked.track)
    box = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    numbers = " ".join(f"{number:.5f}" for number in (alpha, *box, height, width, length, x, y, z, rotation_y))
    return f"{KITTI_TYPES[tracked.label]} 0.00 0 {numbers}"


def get_topic(sensor):
    return f"/{sensor.lower()}/points" if sensor == LIDAR else f"/{sensor.lower()}/image/compressed"


def write_mcap(path, drive, encoding="cdr", **options):
    """Write a log of ROS 2's messages (`cdr`) or Foxglove's (`protobuf`). The options go to the MCAP writer."""
    from mcap.writer import Writer

    messages = {"cdr": _RosMessages, "protobuf": _FoxgloveMessages}[encoding]()
    # Large messages reach the recorder later, so the log's order is not that of the headers.
    logged = [
        (time + LOG_CLOCK_OFFSET + (30_000_000 if topic == get_topic(LIDAR) else 2_000_000), topic, message)
        for time, topic, message in _list_messages(drive, messages)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer, channels = Writer(file, **options), {}
        writer.start(messages.profile)
        for log_time, topic, message in sorted(logged, key=lambda entry: entry[0]):
            if topic not in channels:
                channels[topic] = writer.register_channel(
                    topic, encoding, writer.register_schema(*messages.describe(message))
                )
            writer.add_message(channels[topic], log_time, messages.serialize(message), log_time)
        writer.finish()
    return path


def _list_messages(drive, messages):
    """Yield each message with its header's time and its topic."""
    first, last = drive.start - PERIOD, drive.frames[-1].timestamps[LIDAR] + PERIOD
    mounts = [("base_link", LIDAR.lower(), drive.sensors[LIDAR].ego_from_sensor)]
    optical = make_transform((0, 0, 0), (-90, 0, -90))
    for camera in drive.frames[0].pictures:
        mounts.append(("base_link", camera.lower(), drive.sensors[camera].ego_from_sensor @ optical.T))
        mounts.append((camera.lower(), f"{camera.lower()}_optical", optical))
    yield first, "/tf_static", messages.transforms(first, mounts)
    for time in range(first + 7_000_000, last, _TF_PERIOD):
        links = [("map", "odom", drive.world_from_road), ("odom", "base_link", drive.road_from_ego(time))]
        yield time, "/tf", messages.transforms(time, links)
    for time in range(first + 11_000_000, last, 5 * _TF_PERIOD):
        yield time, "/gps/fix", messages.fix(time, *drive.locate(time))
    for frame in drive.frames:
        yield frame.timestamps[LIDAR], get_topic(LIDAR), messages.cloud(frame.timestamps[LIDAR], frame.points)
        for camera, picture in frame.pictures.items():
            time, link, jpeg = frame.timestamps[camera], f"{camera.lower()}_optical", io.BytesIO()
            Image.fromarray(picture).save(jpeg, "JPEG", quality=92)
            intrinsics = drive.sensors[camera].intrinsics
            calibration = {
                "height": picture.shape[0],
                "width": picture.shape[1],
                "distortion_model": "plumb_bob",
                "D": np.zeros(5),
                "K": intrinsics.ravel(),
                "R": np.eye(3).ravel(),
                "P": np.column_stack([intrinsics, np.zeros(3)]).ravel(),
            }
            yield time, f"/{camera.lower()}/camera_info", messages.calibration(time, link, calibration)
            yield time, get_topic(camera), messages.picture(time, link, jpeg.getvalue())


def _split_transform(matrix):
    """Return a translation and a quaternion, each by the names of its parts."""
    quaternion = Rotation.from_matrix(matrix[:3, :3]).as_quat()
    return dict(zip("xyz", matrix[:3, 3], strict=True)), dict(zip("xyzw", quaternion, strict=True))


class _RosMessages:
    profile = "ros2"

    def __init__(self):
        from rosbags.typesys import Stores, get_typestore

        self._store = get_typestore(Stores.ROS2_HUMBLE)

    def describe(self, message):
        name = message.__msgtype__
        return name, "ros2msg", self._store.generate_msgdef(name, ros_version=2)[0].encode()

    def serialize(self, message):
        return bytes(self._store.serialize_cdr(message, message.__msgtype__))

    def transforms(self, time, links):
        stamped = []
        for parent, child, matrix in links:
            translation, rotation = _split_transform(matrix)
            transform = self._make(
                "geometry_msgs/Transform",
                self._make("geometry_msgs/Vector3", **translation),
                self._make("geometry_msgs/Quaternion", **rotation),
            )
            stamped.append(self._stamp("geometry_msgs/TransformStamped", time, parent, child, transform))
        return self._make("tf2_msgs/TFMessage", stamped)

    def fix(self, time, *position):
        status = self._make("sensor_msgs/NavSatStatus", status=0, service=1)
        return self._stamp("sensor_msgs/NavSatFix", time, "base_link", status, *position, np.zeros(9), 0)

    def cloud(self, time, points):
        fields = [self._make("sensor_msgs/PointField", name, 4 * n, 7, 1) for n, name in enumerate(_POINT_FIELDS)]
        layout = {"height": 1, "width": len(points), "point_step": 20, "row_step": points.nbytes, "fields": fields}
        content = {"data": np.frombuffer(points.tobytes(), np.uint8), "is_bigendian": False, "is_dense": True}
        return self._stamp("sensor_msgs/PointCloud2", time, LIDAR.lower(), **layout, **content)

    def calibration(self, time, link, calibration):
        fields = {name.lower(): value for name, value in calibration.items()}
        whole = self._make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, do_rectify=False)
        return self._stamp("sensor_msgs/CameraInfo", time, link, **fields, binning_x=0, binning_y=0, roi=whole)

    def picture(self, time, link, jpeg):
        data = np.frombuffer(jpeg, np.uint8)
        return self._stamp("sensor_msgs/CompressedImage", time, link, "rgb8; jpeg compressed bgr8", data)

    def _make(self, kind, /, *values, **fields):
        return self._store.types[kind.replace("/", "/msg/")](*values, **fields)

    def _stamp(self, kind, time, link, /, *values, **fields):
        header = self._make("std_msgs/Header", self._make("builtin_interfaces/Time", *divmod(time, 10**9)), link)
        return self._make(kind, header, *values, **fields)


class _FoxgloveMessages:
    profile = ""

    def describe(self, message):
        from mcap_protobuf.schema import build_file_descriptor_set

        return message.DESCRIPTOR.full_name, "protobuf", build_file_descriptor_set(type(message)).SerializeToString()

    def serialize(self, message):
        return message.SerializeToString()

    def transforms(self, time, links):
        stamped = []
        for parent, child, matrix in links:
            translation, rotation = _split_transform(matrix)
            names = {"parent_frame_id": parent, "child_frame_id": child}
            stamped.append(self._stamp("FrameTransform", time, **names, translation=translation, rotation=rotation))
        return self._get_type("FrameTransforms")(transforms=stamped)

    def fix(self, time, latitude, longitude, altitude):
        position = {"latitude": latitude, "longitude": longitude, "altitude": altitude}
        return self._stamp("LocationFix", time, frame_id="base_link", **position)

    def cloud(self, time, points):
        fields = [{"name": name, "offset": 4 * n, "type": "FLOAT32"} for n, name in enumerate(_POINT_FIELDS)]
        content = {"point_stride": 20, "fields": fields, "data": points.tobytes()}
        return self._stamp("PointCloud", time, frame_id=LIDAR.lower(), pose={"orientation": {"w": 1}}, **content)

    def calibration(self, time, link, calibration):
        fields = {name: np.asarray(value).tolist() for name, value in calibration.items()}
        return self._stamp("CameraCalibration", time, frame_id=link, **fields)

    def picture(self, time, link, jpeg):
        return self._stamp("CompressedImage", time, frame_id=link, format="jpeg", data=jpeg)

    def _get_type(self, name):
        return getattr(importlib.import_module(f"foxglove_schemas_protobuf.{name}_pb2"), name)

    def _stamp(self, name, time, **fields):
        return self._get_type(name)(timestamp={"seconds": time // 10**9, "nanos": time % 10**9}, **fields)
