"""Label schemas, and the names under which they and accounts are saved."""

from typing import TypeVar

from django.db.models import QuerySet

from curation.accounts.models import Project
from curation.formats.annotations import normalize_label
from curation.formats.values import storable_text
from curation.labeling.models import LabelSchema, VendorAccount
from curation.labeling.schema import Schema
from scenebox.errors import InvalidInput, NotFound, name_some

Named = TypeVar("Named", LabelSchema, VendorAccount)
_MOST_CHARACTERS = 100


def clean_title(name: str, what: str) -> str:
    name = normalize_label(name)
    if not name or len(name) > _MOST_CHARACTERS or "/" in name or storable_text(name) != name or not name.strip("."):
        raise InvalidInput(f"Name the {what} with up to {_MOST_CHARACTERS} characters, and no slash.")
    return name


def find_named(rows: QuerySet[Named], name: str, what: str) -> Named:
    if found := rows.filter(name=storable_text(normalize_label(name))).first():
        return found
    known = name_some(list(rows.order_by("name").values_list("name", flat=True)[:100])) or "none"
    raise NotFound(f"The project has no {what} {name[:_MOST_CHARACTERS]!r}. It has: {known}.")


def find_schema(project: Project, name: str) -> LabelSchema:
    return find_named(project.label_schemas.all(), name, "label schema")


def save_schema(project: Project, name: str, schema: Schema) -> LabelSchema:
    """Replaces one of that name. Rounds keep the schema that they were sent with."""
    name = clean_title(name, "schema")
    return project.label_schemas.update_or_create(name=name, defaults={"content": schema.as_json()})[0]
