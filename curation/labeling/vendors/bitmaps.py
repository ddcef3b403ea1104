"""Masks as one picture whose pixels hold the objects' numbers, as Scale and Segments.ai keep them."""

import io
import ipaddress
import socket
from urllib.parse import urlsplit

import numpy as np
import requests
from PIL import Image

from curation.labeling.vendors.base import Connector, Task
from curation.labeling.vendors.shapes import check_size, get_prelabel_shapes
from curation.labeling.vendors.transport import HttpFailure, describe_network_error
from scenebox.errors import InvalidInput
from scenebox.geometry import decode_mask

_MAX_BYTES = 128 * 2**20


def build_index_map(task: Task) -> np.ndarray:
    """Counting from 1 through the task's masks. A pixel has one number, so small masks go on top of large ones."""
    pixels = np.zeros((task.height, task.width), "<u4")
    masks = [each["mask"] for each in get_prelabel_shapes(task)]
    for number, mask in sorted(enumerate(masks, 1), key=lambda pair: -sum(pair[1]["counts"][1::2])):
        pixels[decode_mask(mask)] = number
    return pixels


def encode_png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def fetch_mask_image(connector: Connector, task: Task, url: str) -> Image.Image:
    """A pre-label that the annotator left as it was comes back as our own link."""
    data = (
        connector.render_masks(task) if url == task.masks_url else connector.transport.call(_download, connector, url)
    )
    try:
        image = Image.open(io.BytesIO(data or b""), formats=["PNG"])
        check_size(task, *image.size)
        image.load()
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise InvalidInput("The picture of its masks is not a whole PNG file.") from None
    return image


def _download(connector: Connector, url: str) -> bytes:
    if not _is_allowed_url(url, connector.credentials.url):
        raise InvalidInput("The picture of its masks is neither at the vendor's address nor on a public HTTPS host.")
    data = bytearray()
    with connector.transport.session.get(url, stream=True) as response:
        try:
            for part in response.iter_content(2**20):
                data += part
                if len(data) > _MAX_BYTES:
                    raise InvalidInput(f"The picture of its masks has more than {_MAX_BYTES:,} bytes.")
        except requests.RequestException as error:
            raise HttpFailure(0, describe_network_error(error)) from None
    return bytes(data)


def _is_allowed_url(url: str, vendor_url: str) -> bool:
    """Annotators can write this URL, and must not make the server call into its own network."""
    parts = urlsplit(url)
    if parts[:2] == urlsplit(vendor_url)[:2]:
        return True
    if parts.scheme != "https" or not parts.hostname or "@" in parts.netloc or "\\" in url:
        return False
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port or 443, type=socket.SOCK_STREAM)
    except OSError as error:
        raise HttpFailure(0, describe_network_error(error)) from None
    return all(ipaddress.ip_address(address[0]).is_global for *_, address in found)
