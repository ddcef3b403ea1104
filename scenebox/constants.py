"""Defaults, choices and limits that the client and the server share. Programs may rely on these names."""


class AssetsConstants:
    """The asset types that `SceneEngineClient.get_asset_manager` accepts."""

    IMAGES_ASSET_ID = "images"
    VIDEOS_ASSET_ID = "videos"
    LIDARS_ASSET_ID = "lidars"


DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_PROJECT = "default"
DEFAULT_DATA_DIR = ".scenebox"
DATA_DIR_VARIABLE = "SCENEBOX_DATA_DIR"
TOKEN_FILE = "admin-token"
ADDRESS_FILE = "address.json"
"""This file in the data directory has the URL and the process of the server that runs on it."""
RUNNING_MESSAGE = "SceneBox is running at"
"""`scenebox serve` prints this once it is ready."""
GROUND_TRUTH = "ground_truth"
"""The label source that calls read and write unless they are given another."""

MAX_RECORDS_PER_REQUEST = 5_000
MAX_IDS_PER_REQUEST = 1_000_000
MAX_URLS_PER_REQUEST = 1_000
MAX_TILES_PER_SHEET = 200
MAX_DIMENSIONS = 8_192
MAX_RUN_NAME_CHARACTERS = 200
MAX_RUN_URL_CHARACTERS = 2_000
MAX_REQUEST_BYTES = 64 * 2**20
MAX_QUERY_IMAGE_BYTES = 40 * 2**20
MAX_UPLOAD_BYTES = 2 * 2**30
MAX_ADDED_FILES = 100_000
"""One call of `add_files` takes this many files, counting those in its archives."""

COMPRESSIONS = ("auto", "none", "gzip")
IMPORT_FORMATS = (
    "auto",
    "coco",
    "voc",
    "yolo",
    "cvat",
    "csv",
    "jsonl",
    "parquet",
    "xlsx",
    "ods",
    "labelme",
    "createml",
    "label_studio",
    "mot",
    "kitti",
    "class_list",
    "masks",
)
EXPORT_FORMATS = (
    *("coco", "voc", "yolo", "yolo-boxes", "yolo-polygons", "yolo-poses", "masks", "imagefolder"),
    *("csv", "jsonl", "parquet"),
)
MAX_EXPORT_SPLITS = 100
EVALUATION_TASKS = ("detection", "instances", "keypoints", "semantic", "classification")
DATE_ORDERS = ("dmy", "mdy", "ymd")
COLUMN_TYPES = ("text", "int", "number", "bool", "date")
BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
"""Four numbers are two corners, the top left corner and the size, or the centre and the size."""
BOX_UNITS = ("pixels", "fractions")
COMPANION_SUFFIXES = (
    ".json",
    ".xml",
    ".txt",
    ".yaml",
    ".yml",
    ".names",
    ".labels",
    ".csv",
    ".tsv",
    ".jsonl",
    ".ndjson",
    ".parquet",
    ".xlsx",
    ".xlsm",
    ".xlsb",
    ".xls",
    ".ods",
)
"""A file with one of these suffixes may hold labels or metadata."""
MASK_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff")
"""Only these formats keep each pixel's value, as a mask needs."""
LABEL_MAP_PATTERNS = (
    "labelmap.txt",
    "label_map.txt",
    "label_colors.txt",
    "class_dict.csv",
    "_classes.csv",
    "labelmap.json",
    "label_map.json",
    "id2label.json",
    "classes.json",
    "imagenet_class_index.json",
    "loc_synset_mapping.txt",
    "synset_words.txt",
    "synsets.txt",
    "data.yaml",
    "class_names.txt",
    "classnames.txt",
    "classes.txt",
    "labels.txt",
    "*.names",
)
"""Files with these names, in any case, name masks' values and numbered classes. In one folder, the first counts."""

CALL_HEADER = "SceneBox-Call"
"""Requests that send the same value in this header form one change in the history."""
CHANGE_HEADER = "SceneBox-Change"
"""A response has this header, with the change's id, if its request has changed assets or sets."""
IDEMPOTENCY_HEADER = "Idempotency-Key"
"""A write that comes again with the same value in this header is answered, but not carried out again."""
ARROW_CONTENT_TYPE = "application/vnd.apache.arrow.file"
WARNINGS_HEADER = "SceneBox-Warnings"
"""A response has this header, with a JSON list of sentences, if its query is probably not what was meant."""
DEFAULT_CLIP_FRAMES = 16
LABEL_COLUMN = "label"
"""A stream is balanced by its annotations' labels under this name. A metadata field of that name needs backticks."""
VIDEO_COLUMN = "video()"
"""This column has two entries for a video, which are its frames and its bytes, and none for other assets."""
LABEL_FRAME_COLUMN = "label.frame()"
"""This column has the frame of each annotation of a video."""
MAX_FILE_URLS_PER_REQUEST = 500
MAX_RESIZED_SIDE = 16_384
DEFAULT_QUALITY = 90
"""Smaller copies of photos have this JPEG quality unless they are given another."""
MAX_QUALITY = 100
