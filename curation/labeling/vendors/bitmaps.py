"""Masks as one picture whose pixels hold the objects' numbers, as Scale and Segments.ai keep them."""

import io
import ipaddress
import socket
from urllib.parse import urlsplit

import numpy as np
import requests
from PIL import Image

from curation.labeling.vendors.base import Connector, Task
from curation.labeling.vendors.calls import Fault, why_silent
from curation.labeling.vendors.shapes import check_size, shapes_of
from scenebox.errors import InvalidInput
from scenebox.geometry import decode_mask

_MOST_BYTES = 128 * 2**20


def numbered_pixels(task: Task) -> np.ndarray:
    """Counting from 1 through the task's masks. A pixel has one number, so small masks go on top of large ones."""
    pixels = np.zeros((task.height, task.width), "<u4")
    masks = [each["mask"] for each in shapes_of(task)]
    for number, mask in sorted(enumerate(masks, 1), key=lambda pair: -sum(pair[1]["counts"][1::2])):
        pixels[decode_mask(mask)] = number
    return pixels


def as_png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def fetch_picture(connector: Connector, task: Task, url: str) -> Image.Image:
    """A pre-label that the annotator left as it was comes back as our own link."""
    data = connector.mask_picture(task) if url == task.masks_url else connector.calls(_download, connector, url)
    try:
        picture = Image.open(io.BytesIO(data or b""), formats=["PNG"])
        check_size(task, *picture.size)
        picture.load()
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise InvalidInput("The picture of its masks is not a whole PNG file.") from None
    return picture


def _download(connector: Connector, url: str) -> bytes:
    if not _may_fetch(url, connector.login.url):
        raise InvalidInput("The picture of its masks is neither at the vendor's address nor on a public HTTPS host.")
    data = bytearray()
    with connector.calls.session.get(url, stream=True) as response:
        try:
            for part in response.iter_content(2**20):
                data += part
                if len(data) > _MOST_BYTES:
                    raise InvalidInput(f"The picture of its masks has more than {_MOST_BYTES:,} bytes.")
        except requests.RequestException as error:
            raise Fault(0, why_silent(error)) from None
    return bytes(data)


def _may_fetch(url: str, vendor_url: str) -> bool:
    """Annotators can write this URL, and must not make the server call into its own network."""
    parts = urlsplit(url)
    if parts[:2] == urlsplit(vendor_url)[:2]:
        return True
    if parts.scheme != "https" or not parts.hostname or "@" in parts.netloc or "\\" in url:
        return False
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port or 443, type=socket.SOCK_STREAM)
    except OSError as error:
        raise Fault(0, why_silent(error)) from None
    return all(ipaddress.ip_address(address[0]).is_global for *_, address in found)
