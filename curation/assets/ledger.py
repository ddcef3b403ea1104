"""A project's revision log and class list."""

from collections.abc import Iterable, Sequence

from django.db import transaction

from curation.accounts.models import Project
from curation.assets.catalogue import CatalogueChange
from curation.assets.models import Ledger
from curation.core.sql import execute, fetch_all, id_array


def current_revision(project: Project) -> int:
    return Ledger.objects.filter(project=project).values_list("revision", flat=True).first() or 0


def class_list(project: Project) -> list[str]:
    return Ledger.objects.filter(project=project).values_list("classes", flat=True).first() or []


def record_revision(
    project: Project,
    asset_ids: Sequence[int] = (),
    changed_set: int | None = None,
    catalogue: CatalogueChange | None = None,
) -> int:
    """Every write to assets, labels or sets ends here, late in its transaction: the lock lasts until commit."""
    [(number,)] = fetch_all(
        """
        INSERT INTO assets_ledger AS ledger (project_id, revision, classes) VALUES (%s, 1, '{}')
        ON CONFLICT (project_id) DO UPDATE SET revision = ledger.revision + 1 RETURNING revision
        """,
        [project.pk],
    )
    execute(
        "INSERT INTO assets_revision (project_id, number, asset_ids, changed_set) VALUES (%s, %s, %s, %s)",
        [project.pk, number, id_array(asset_ids), changed_set],
    )
    if catalogue:
        catalogue.save(project)
    return number


@transaction.atomic
def extend_classes(project: Project, labels: Iterable[str]) -> list[str]:
    """Appends the new labels and returns the whole list. It never shrinks, so an index never changes."""
    ledger, _ = Ledger.objects.select_for_update().get_or_create(project=project)
    classes = list(dict.fromkeys([*ledger.classes, *labels]))
    if len(classes) > len(ledger.classes):
        ledger.classes = classes
        ledger.save(update_fields=["classes"])
    return classes
