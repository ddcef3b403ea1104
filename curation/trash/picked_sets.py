"""Removes the hidden sets of picked assets that have grown old, and that nothing saved names."""

import time
from collections.abc import Iterator
from datetime import timedelta

from django.apps import apps
from django.db import transaction
from django.db.models import Field, Model
from django.utils import timezone

from curation.core.sql import fetch_all
from curation.sets.lookup import PICKED_DAYS, PICKED_PREFIX
from curation.sets.models import AssetSet

_SETS_PER_RUN = 200
_SECONDS_PER_RUN = 0.5
_USUAL_ENDINGS = ("query", "set_id")
"""A field of any model whose name ends like this is searched, so that a new model is not forgotten."""
_OTHER_FIELDS = {
    "dashboards.Dashboard": ("compared_id",),
    "evaluation.Evaluation": ("reference", "notes", "overlap"),
    "jobs.Job": ("params", "result"),
    "runs.LoaderInput": ("details",),
    "splits.Split": ("options",),
}


def remove_unused_picked_sets() -> None:
    """Remove old sets for a moment. This runs as a periodic task, and takes one query if none is due."""
    now = timezone.now()
    old = AssetSet.objects.filter(slug__startswith=PICKED_PREFIX, created_at__lt=now - timedelta(days=PICKED_DAYS))
    if not old.exists():
        return
    with transaction.atomic():
        due = list(old.select_for_update(skip_locked=True).order_by("created_at")[:_SETS_PER_RUN])
        named = _find_named_slugs() if due else set()
        end = time.monotonic() + _SECONDS_PER_RUN
        for asset_set in due:
            if asset_set.slug in named or asset_set.versions.exists() or asset_set.splits.exists():
                old.filter(pk=asset_set.pk).update(created_at=now)  # It is looked at again after as many days.
            else:
                asset_set.delete()
            if time.monotonic() > end:
                return


def _find_named_slugs() -> set[str]:
    """Search all projects at once. A slug is a digest of assets' ids, and a run may name another project's sets."""
    slugs: set[str] = set()
    for model, field in _list_saved_fields():
        text = f'"{field.column}"::text'
        statement = f"SELECT DISTINCT (regexp_matches({text}, %s, 'g'))[1] FROM {model._meta.db_table}"
        rows = fetch_all(f"{statement} WHERE strpos({text}, %s) > 0", [f"{PICKED_PREFIX}[0-9a-f]+", PICKED_PREFIX])
        slugs.update(slug for (slug,) in rows)
    return slugs


def _list_saved_fields() -> Iterator[tuple[type[Model], Field]]:
    for model in apps.get_models():
        for field in model._meta.concrete_fields:
            is_usual = field.name.endswith(_USUAL_ENDINGS) and field.get_internal_type() in ("TextField", "CharField")
            if is_usual or field.name in _OTHER_FIELDS.get(model._meta.label, ()):
                yield model, field
