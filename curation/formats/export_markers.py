COCO_IMAGE_ID_OFFSET = 1_000_000_000
"""An export adds this to an asset's id, so that results on it cannot be taken for results on another file."""
