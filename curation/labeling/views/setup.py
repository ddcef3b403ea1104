"""The dialogs for vendor accounts and label schemas."""

from django.contrib import messages
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import class_list
from curation.core.pages import ProjectRequest, project_page
from curation.labeling import accounts, saved, schema_text
from curation.labeling.models import VendorAccount
from curation.labeling.schema import MAX_CLASSES, SHAPE_TYPES
from curation.labeling.vendors import VENDORS
from curation.query.facets import get_facets
from scenebox.errors import Conflict, SceneBoxError


@project_page(Access.ADMINISTER, "GET")
def account_dialog(request: ProjectRequest) -> HttpResponse:
    account = _account(request)
    context = {"account": account, "vendors": VENDORS, "own_url": request.http.build_absolute_uri("/").rstrip("/")}
    return request.render("labeling/_account.html", **context, webhook_url=account.pk and accounts.webhook_url(account))


@project_page(Access.ADMINISTER)
def save_account(request: ProjectRequest) -> HttpResponse:
    """It is tested at once. One that fails is saved all the same, since the vendor may only be down."""
    account = _account(request)
    if "remove" in request.data and account.pk:
        accounts.delete_account(account)
        return request.redirect("labeling")
    for name in ("name", "url", "organization", "public_url"):
        setattr(account, name, request.text(name))
    account.vendor = account.vendor or request.text("vendor")
    own_url = request.http.build_absolute_uri("/")
    return _tested(
        request, accounts.save_account(account, request.text("secret"), request.text("webhook_secret"), own_url)
    )


@project_page(Access.ADMINISTER)
def test_account(request: ProjectRequest) -> HttpResponse:
    return _tested(request, accounts.find_account(request.project, request.text("account")))


@project_page(Access.WRITE, "GET")
def schema_dialog(request: ProjectRequest) -> HttpResponse:
    """A new schema starts with boxes for the project's classes."""
    schema = saved.find_schema(request.project, name) if (name := request.text("schema")) else None
    typed = schema_text.write_form(schema.schema) if schema else {"box": schema_text.write_names(_classes(request))}
    kinds = [(kind, title, typed.get(kind, "")) for kind, title in SHAPE_TYPES.items()]
    return request.render("labeling/_schema.html", schema=schema, kinds=kinds, typed=typed)


@project_page(Access.WRITE)
def save_schema(request: ProjectRequest) -> HttpResponse:
    if "remove" in request.data:
        saved.find_schema(request.project, request.text("schema")).delete()
        return request.redirect("labeling")
    name = saved.clean_title(request.text("name"), "schema")
    if name != request.text("schema") and request.project.label_schemas.filter(name=name).exists():
        raise Conflict(f"The project has a label schema named “{name}” already.")
    saved.save_schema(request.project, name, schema_text.read_form(request.data))
    return request.redirect("labeling")


def _classes(request: ProjectRequest) -> list[str]:
    """The class list lacks labels that no import has declared and no version holds."""
    used = get_facets(request.project, ["object.label"], "", MAX_CLASSES)["object.label"]["values"]
    return list(dict.fromkeys([*class_list(request.project), *(each["value"] for each in used)]))[:MAX_CLASSES]


def _account(request: ProjectRequest) -> VendorAccount:
    name = request.text("account")
    return accounts.find_account(request.project, name) if name else VendorAccount(project=request.project)


def _tested(request: ProjectRequest, account: VendorAccount) -> HttpResponse:
    try:
        messages.success(request.http, accounts.check_account(account))
    except SceneBoxError as error:
        messages.error(request.http, f"The account “{account}” does not work. {error}")
    return request.redirect("labeling")
