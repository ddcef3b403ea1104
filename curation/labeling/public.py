"""The endpoints that vendors call. They need no sign-in, but check a link's signature or a webhook's secret."""

from django.contrib.auth.decorators import login_not_required
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils.cache import get_conditional_response
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST, require_safe

from curation.accounts.encryption import decrypt
from curation.labeling import links
from curation.labeling.models import Item, Round, VendorAccount
from scenebox.errors import IntegrityError, InvalidInput, NotFound, PermissionDenied, SceneBoxError, Unavailable

_MAX_WEBHOOK_BYTES = 8 * 2**20


@login_not_required
@require_safe
def linked_image(request: HttpRequest, round_id: int, signature: str, asset_id: int, suffix: str) -> HttpResponse:
    """Serve an item's image, or the PNG of its mask pre-labels."""
    item = links.find_linked_item(round_id, signature, asset_id)
    etag = f'"{item.sent_image["sha256"]}"'
    response = get_conditional_response(request, etag=etag) or _build_image_response(item, suffix)
    response["ETag"] = etag
    # Browsers must revalidate each time, so that revoking a link takes effect at once.
    response["Cache-Control"] = "private, no-cache"
    # The vendors' editors draw the image on a canvas, which needs CORS.
    response["Access-Control-Allow-Origin"] = "*"
    return response


def _build_image_response(item: Item, suffix: str) -> HttpResponse:
    if suffix == links.MASKS_SUFFIX and "mask" in item.round.schema.classes:
        if masks := item.round.account.vendor_info.connector.render_masks(links.build_task(item.round, item)):
            return HttpResponse(masks, content_type="image/png")
    elif suffix == item.sent_image["suffix"]:
        return HttpResponse(*_read_sent_image(item))
    raise NotFound("There is nothing at this address.")


def _read_sent_image(item: Item) -> tuple[bytes, str]:
    """Return the image's bytes and content type. Errors are reworded, since the usual ones reveal the file's name."""
    try:
        return links.read_sent_image(item)
    except Unavailable:
        raise Unavailable("The image cannot be read now.") from None
    except SceneBoxError:
        raise IntegrityError("The image has changed or gone since it was sent.") from None


@login_not_required
@csrf_exempt
@require_POST
def webhook(request: HttpRequest, account_id: int) -> HttpResponse:
    """Make the account's rounds due for a poll. The body is used only to check the signature."""
    body = request.read(_MAX_WEBHOOK_BYTES + 1)
    if len(body) > _MAX_WEBHOOK_BYTES:
        raise InvalidInput(f"A webhook may have at most {_MAX_WEBHOOK_BYTES:,} bytes.")
    account = VendorAccount.objects.exclude(encrypted_webhook_secret="").filter(pk=account_id).first()
    secret = decrypt(account.encrypted_webhook_secret) if account else ""
    if account is None or not account.vendor_info.connector.verify_webhook(secret, request.headers, body):
        raise PermissionDenied("The webhook's secret or signature is wrong.")
    account.rounds.filter(state__in=Round.UNDER_WAY, poll_due_at__gt=Now()).update(poll_due_at=Now())
    return HttpResponse("ok\n", content_type="text/plain")


urlpatterns = [
    path("vendors/webhooks/<int:account_id>", webhook, name="vendor-webhook"),
    path("vendors/<int:round_id>/<str:signature>/<int:asset_id>.<str:suffix>", linked_image, name="labeling-image"),
]
