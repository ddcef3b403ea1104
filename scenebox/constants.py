"""Names that programs may rely on."""


class AssetsConstants:
    IMAGES_ASSET_ID = "images"
    VIDEOS_ASSET_ID = "videos"
    LIDARS_ASSET_ID = "lidars"


DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_PROJECT = "default"
GROUND_TRUTH = "ground_truth"
COMPRESSIONS = ("auto", "none", "gzip")
MAX_RECORDS_PER_REQUEST = 5_000
MAX_IDS_PER_REQUEST = 1_000_000
MAX_URLS_PER_REQUEST = 1_000
MAX_DIMENSIONS = 8_192
MAX_REQUEST_BYTES = 64 * 2**20
MAX_UPLOAD_BYTES = 2 * 2**30
IMPORT_FORMATS = ("auto", "coco", "voc", "yolo", "cvat", "csv", "jsonl", "parquet")
EXPORT_FORMATS = ("coco", "voc", "yolo", "yolo-boxes", "yolo-polygons", "csv", "jsonl", "parquet")
COMPANION_SUFFIXES = (
    *(".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".labels"),
    *(".csv", ".tsv", ".jsonl", ".ndjson", ".parquet"),
)
"""Of the files that may hold labels or metadata."""
