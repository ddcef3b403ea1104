"""Scale and Segments.ai exchange masks as an index map: one image whose pixels hold the objects' numbers."""

import io
import ipaddress
import socket
from urllib.parse import urljoin, urlsplit

import numpy as np
from PIL import Image

from curation.labeling.vendors.base import Connector, Task
from curation.labeling.vendors.shapes import check_size, get_prelabel_shapes
from curation.labeling.vendors.transport import HttpFailure, describe_network_error
from scenebox.errors import InvalidInput
from scenebox.geometry import decode_mask

_MAX_BYTES = 128 * 2**20
_MAX_REDIRECTS = 3


def build_index_map(task: Task) -> np.ndarray:
    """Draw the task's masks, numbered from 1. A pixel has only one number, so small masks cover large ones."""
    pixels = np.zeros((task.height, task.width), "<u4")
    masks = {number: shape["mask"] for number, shape in enumerate(get_prelabel_shapes(task), 1)}
    areas = {number: sum(mask["counts"][1::2]) for number, mask in masks.items()}
    for number in sorted(masks, key=lambda number: -areas[number]):
        pixels[decode_mask(masks[number])] = number
    return pixels


def encode_png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def fetch_mask_image(connector: Connector, task: Task, url: str, auth: tuple[str, str] | None = None) -> Image.Image:
    """Download and decode a result's index map, and check that it has the size of the task's image.

    `auth` is sent to this URL alone, and to none that it redirects to.
    """
    if url == task.masks_url:  # A pre-label that the annotator left unchanged comes back as our own link.
        data = connector.render_masks(task)
    else:
        data = connector.transport.call(_download, connector, url, auth)
    try:
        image = Image.open(io.BytesIO(data or b""), formats=["PNG"])
        check_size(task, *image.size)
        image.load()
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise InvalidInput("The picture of its masks is not a whole PNG file.") from None
    return image


def _download(connector: Connector, url: str, auth: tuple[str, str] | None) -> bytes:
    for _ in range(1 + _MAX_REDIRECTS):
        if not _is_allowed_url(url, connector.credentials.url):
            raise InvalidInput(
                "The picture of its masks is neither at the vendor's address nor on a public HTTPS host."
            )
        try:
            return connector.transport.session.request("GET", url, auth=auth, max_bytes=_MAX_BYTES).content
        except HttpFailure as failure:
            if failure.status >= 400 or "Location" not in failure.headers:
                raise
            url, auth = urljoin(url, failure.headers["Location"]), None
    raise InvalidInput(f"The address of the picture of its masks redirects more than {_MAX_REDIRECTS} times.")


def _is_allowed_url(url: str, vendor_url: str) -> bool:
    """Return whether the URL is at the vendor's origin or on a public HTTPS host.

    Annotators can write this URL, and must not be able to make the server call into its own network.
    """
    parts = urlsplit(url)
    vendor = urlsplit(vendor_url)
    if (parts.scheme, parts.netloc) == (vendor.scheme, vendor.netloc):
        return True
    if parts.scheme != "https" or not parts.hostname or "@" in parts.netloc or "\\" in url:
        return False
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port or 443, type=socket.SOCK_STREAM)
    except OSError as error:
        raise HttpFailure(0, describe_network_error(error)) from None
    return all(ipaddress.ip_address(address[0]).is_global for *_, address in found)
