"""Signed links to thumbnails. Looking up the session for each would double the time that a grid takes."""

import time
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core import signing
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_safe

from curation.accounts.models import Project
from curation.assets import previews
from curation.assets.services import find_asset
from curation.assets.store import open_store
from scenebox.errors import NotFound, PermissionDenied

_SALT = "scenebox.thumbnails"


class ThumbnailLinks:
    """A link stays the same for half of its lifetime, so that browsers can keep the picture."""

    def __init__(self, project: Project) -> None:
        half_life = settings.SCENEBOX_URL_TTL // 2 + 1
        self._start = f"{project.pk}.{int(time.time()) // half_life * half_life + settings.SCENEBOX_URL_TTL}"
        self._signer, self._address = signing.Signer(salt=_SALT), reverse("signed-thumbnail", args=["-"])[:-1]

    def of(self, facts: dict[str, Any]) -> str:
        return self._address + self._signer.sign(f"{self._start}.{facts['id']}.{facts.get('sha256', '')}")


@login_not_required
@require_safe
def signed_thumbnail(request: HttpRequest, grant: str) -> HttpResponse:
    try:
        project_id, until, asset_id, digest = signing.Signer(salt=_SALT).unsign(grant).split(".")
    except signing.BadSignature:
        raise PermissionDenied("This link is not valid.") from None
    project = Project(pk=int(project_id))
    if time.time() > int(until):
        return _by_session(request, project, asset_id)
    headers = {"Cache-Control": f"private, max-age={86_400 if digest else 0}", "Content-Type": "image/jpeg"}
    with suppress(NotFound):
        return HttpResponse(open_store().read(previews.preview_key(project.pk, digest))[0], headers=headers)
    return HttpResponse(previews.thumbnail(find_asset(project, asset_id)), headers=headers)


def _by_session(request: HttpRequest, project: Project, asset_id: str) -> HttpResponse:
    """A page that has been open for long still gets its pictures, by the route that checks the session."""
    name = Project.objects.filter(pk=project.pk).values_list("name", flat=True).first()
    if name is None or not request.user.is_authenticated:
        raise PermissionDenied("This link has expired.")
    return redirect("thumbnail", name, asset_id)
