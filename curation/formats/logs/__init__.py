"""Reads robot logs: ROS 1 bags, ROS 2 bags and MCAP files."""

from curation.formats.logs.base import Log
from curation.formats.logs.clouds import Cloud
from curation.formats.logs.compression import MAX_LOG_BYTES
from curation.formats.logs.contents import Calibration, Fix, MediaFile, Pose, Stamp, Transform, Transforms
from curation.formats.logs.facts import read_log_info
from curation.formats.logs.messages import Kind, Message, Topic
from curation.formats.logs.opening import open_log
from curation.formats.logs.pictures import Picture
from curation.formats.logs.posters import make_poster
from curation.formats.logs.recordings import get_recording_name, group_parts

__all__ = [
    "MAX_LOG_BYTES",
    "Calibration",
    "Cloud",
    "Fix",
    "Kind",
    "Log",
    "MediaFile",
    "Message",
    "Picture",
    "Pose",
    "Stamp",
    "Topic",
    "Transform",
    "Transforms",
    "get_recording_name",
    "group_parts",
    "make_poster",
    "open_log",
    "read_log_info",
]
