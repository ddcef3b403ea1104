"""Keeps the images that people search with. They are no assets, and no query finds them."""

import hashlib
import io

import numpy as np
from django.utils import timezone
from PIL import Image

from curation.accounts.models import Project
from curation.enrichment.models import QueryImage, Space
from curation.formats.images import decode_downscaled, read_image_info
from curation.formats.values import storable_text
from scenebox.constants import MAX_QUERY_IMAGE_BYTES
from scenebox.errors import InvalidInput, NotFound

ENCODER_MAX_SIDE = 1_024
_IMAGES_KEPT = 200
_KEY_CHARACTERS = 20
_MAX_NAME_CHARACTERS = 200


def check_size(size: int) -> None:
    if size > MAX_QUERY_IMAGE_BYTES:
        raise InvalidInput(f"An image to search with may have at most {MAX_QUERY_IMAGE_BYTES // 2**20} MB.")


def store_image(project: Project, data: bytes, name: str = "") -> QueryImage:
    """Keep the pixels that a model would get if the file were an asset, and nothing else of the file."""
    check_size(len(data))
    key, now = hashlib.sha256(data).hexdigest()[:_KEY_CHARACTERS], timezone.now()
    if not project.query_images.filter(key=key).update(given_at=now):
        read_image_info(data)  # This says what is wrong with a file that is no image.
        decode_downscaled(data, ENCODER_MAX_SIDE).save(png := io.BytesIO(), "PNG", compress_level=1)
        content = {"name": storable_text(name)[:_MAX_NAME_CHARACTERS], "png": png.getvalue(), "given_at": now}
        project.query_images.get_or_create(key=key, defaults=content)
        _delete_old_images(project)
    return find_image(project, key)


def find_image(project: Project, key: str) -> QueryImage:
    if image := project.query_images.defer("png").filter(key=storable_text(key)).first():
        return image
    raise NotFound("The image of this search is no longer kept. Give it again.")


def open_pixels(image: QueryImage) -> Image.Image:
    return Image.open(io.BytesIO(image.png)).convert("RGB")


def get_image_vector(space: Space, image: QueryImage) -> np.ndarray | None:
    """Return the image's vector, or None if `services.start_image_embedding` must compute it first."""
    check_takes_images(space)
    vector = image.vectors.filter(space=space).first()
    return np.frombuffer(vector.numbers, "<f4") if vector else None


def check_takes_images(space: Space) -> None:
    if not space.model:
        raise InvalidInput(
            f"The embeddings “{space}” were brought by users, so there is no model to read a new image. "
            "Compute embeddings with a model."
        )


def _delete_old_images(project: Project) -> None:
    saved = project.saved_views.filter(options__has_key="image").values_list("options__image", flat=True)
    old = project.query_images.exclude(key__in=list(saved)).order_by("-given_at")[_IMAGES_KEPT:]
    project.query_images.filter(pk__in=list(old.values_list("pk", flat=True))).only("pk").delete()
