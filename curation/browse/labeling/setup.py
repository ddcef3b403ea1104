"""The dialogs for vendor accounts and label schemas."""

from django.contrib import messages
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.ledger import class_list
from curation.browse.pages import Visit, project_page
from curation.labeling import accounts, saved, schema_text
from curation.labeling.models import VendorAccount
from curation.labeling.schema import MAX_CLASSES, SHAPE_TYPES
from curation.labeling.vendors import VENDORS
from curation.query.facets import facets
from scenebox.errors import Conflict, SceneBoxError


@project_page(Access.ADMINISTER, "GET")
def account_dialog(visit: Visit) -> HttpResponse:
    account = _account(visit)
    context = {"account": account, "vendors": VENDORS, "own_url": visit.request.build_absolute_uri("/").rstrip("/")}
    return visit.render(
        "browse/labeling/_account.html", **context, webhook_url=account.pk and accounts.webhook_url(account)
    )


@project_page(Access.ADMINISTER)
def save_account(visit: Visit) -> HttpResponse:
    """It is tested at once. One that fails is saved all the same, since the vendor may only be down."""
    account = _account(visit)
    if "remove" in visit.given and account.pk:
        accounts.delete_account(account)
        return visit.go_to("labeling")
    for name in ("name", "url", "organization", "public_url"):
        setattr(account, name, visit.text(name))
    account.vendor = account.vendor or visit.text("vendor")
    own_url = visit.request.build_absolute_uri("/")
    return _tested(visit, accounts.save_account(account, visit.text("secret"), visit.text("webhook_secret"), own_url))


@project_page(Access.ADMINISTER)
def test_account(visit: Visit) -> HttpResponse:
    return _tested(visit, accounts.find_account(visit.project, visit.text("account")))


@project_page(Access.WRITE, "GET")
def schema_dialog(visit: Visit) -> HttpResponse:
    """A new schema starts with boxes for the project's classes."""
    schema = saved.find_schema(visit.project, name) if (name := visit.text("schema")) else None
    typed = schema_text.write_form(schema.schema) if schema else {"box": schema_text.write_names(_classes(visit))}
    kinds = [(kind, title, typed.get(kind, "")) for kind, title in SHAPE_TYPES.items()]
    return visit.render("browse/labeling/_schema.html", schema=schema, kinds=kinds, typed=typed)


@project_page(Access.WRITE)
def save_schema(visit: Visit) -> HttpResponse:
    if "remove" in visit.given:
        saved.find_schema(visit.project, visit.text("schema")).delete()
        return visit.go_to("labeling")
    name = saved.clean_title(visit.text("name"), "schema")
    if name != visit.text("schema") and visit.project.label_schemas.filter(name=name).exists():
        raise Conflict(f"The project has a label schema named “{name}” already.")
    saved.save_schema(visit.project, name, schema_text.read_form(visit.given))
    return visit.go_to("labeling")


def _classes(visit: Visit) -> list[str]:
    """The class list lacks labels that no import has declared and no version holds."""
    used = facets(visit.project, ["object.label"], "", MAX_CLASSES)["object.label"]["values"]
    return list(dict.fromkeys([*class_list(visit.project), *(each["value"] for each in used)]))[:MAX_CLASSES]


def _account(visit: Visit) -> VendorAccount:
    name = visit.text("account")
    return accounts.find_account(visit.project, name) if name else VendorAccount(project=visit.project)


def _tested(visit: Visit, account: VendorAccount) -> HttpResponse:
    try:
        messages.success(visit.request, accounts.check_account(account))
    except SceneBoxError as error:
        messages.error(visit.request, f"The account “{account}” does not work. {error}")
    return visit.go_to("labeling")
