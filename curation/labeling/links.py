"""Signed links by which a vendor fetches a round's images. Unlike presigned URLs, they last as long as the round."""

from django.urls import reverse
from django.utils.crypto import constant_time_compare, salted_hmac

from curation.assets import previews
from curation.labeling.models import Item, Round
from curation.labeling.prelabels import split_prelabel
from curation.labeling.vendors.base import Task
from scenebox.errors import IntegrityError, PermissionDenied

MASKS_SUFFIX = "masks.png"


def build_task(round_: Round, item: Item) -> Task:
    """Describe an item for the vendor, with its links and pre-labels."""

    def build_url(suffix: str) -> str:
        arguments = [round_.pk, _sign(round_, item.asset_id), item.asset_id, suffix]
        return round_.account.public_url + reverse("labeling-image", args=arguments)

    return Task(
        asset_id=str(item.asset_id),
        width=item.sent_image["width"],
        height=item.sent_image["height"],
        image_url=build_url(item.sent_image["suffix"]),
        masks_url=build_url(MASKS_SUFFIX),
        prelabels=[part for prelabel in item.prelabels or [] for part in split_prelabel(prelabel)],
        comment=item.brief,
        read_image=lambda: read_sent_image(item)[0],
    )


def read_sent_image(item: Item) -> tuple[bytes, str]:
    """Return the bytes and the content type of the picture that annotators get."""
    if item.asset.properties.get("sha256") != item.sent_image["sha256"]:
        raise IntegrityError(f"{item.asset.uri} has changed since its round began.")
    return previews.get_full_image(item.asset)


def find_linked_item(round_id: int, signature: str, asset_id: int) -> Item:
    """Return the item that a link names, or raise `PermissionDenied` if the link is invalid or has ended."""
    items = Item.objects.select_related("round__account", "asset__source").filter(image__isnull=False)
    item = items.filter(round_id=round_id, asset_id=asset_id).first()
    if item is None or not constant_time_compare(signature, _sign(item.round, asset_id)):
        raise PermissionDenied("This link is not valid.")
    if not item.round.links_work or item.resent_in_id:
        raise PermissionDenied("This link has been revoked, or its labeling round has ended.")
    return item


def _sign(round_: Round, asset_id: int) -> str:
    return salted_hmac("scenebox.labeling", f"{round_.key} {asset_id}", algorithm="sha256").hexdigest()[:32]
