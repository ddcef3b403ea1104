"""The admin's pages for vendor accounts, label schemas and rounds."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from curation.accounts.access import signed_in_user
from curation.core.admin import DeletingAdmin, ReadOnlyAdmin, act_on_each, refusals_as_form_errors
from curation.labeling import schemas, services
from curation.labeling.models import LabelSchema, Round, VendorAccount
from curation.labeling.progress import count_items
from curation.labeling.schemas import SHAPE_TYPES
from scenebox.constants import GROUND_TRUTH


class AccountForm(forms.ModelForm):
    """Edits an account. `AccountAdmin` sets `own_url` for each request."""

    own_url = ""
    secret = forms.CharField(
        label="API key",
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        required=False,
        help_text="It is never shown again. Leave it empty to keep the stored one.",
    )
    webhook_secret = forms.CharField(
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        required=False,
        help_text="Only Scale and Segments.ai give one.",
    )

    class Meta:
        model = VendorAccount
        fields = ["project", "name", "vendor", "url", "secret", "organization", "public_url", "webhook_secret"]

    def _post_clean(self) -> None:
        super()._post_clean()  # type: ignore[misc]
        if not self.errors:
            with refusals_as_form_errors(self, None):
                data = self.cleaned_data
                services.clean_account(self.instance, data["secret"], data["webhook_secret"], self.own_url)


@admin.register(VendorAccount)
class AccountAdmin(DeletingAdmin):
    form = AccountForm
    list_display = ["name", "project", "vendor", "url", "public_url"]
    list_filter = ["project"]
    list_select_related = ["project"]
    actions = ["test"]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **options: Any) -> Any:
        form = super().get_form(request, obj, change, **options)
        return type(form.__name__, (form,), {"own_url": request.build_absolute_uri("/")})

    def get_readonly_fields(self, request: HttpRequest, obj: VendorAccount | None = None) -> list[str]:
        return ["project", "vendor"] if obj else []

    def delete_row(self, request: HttpRequest, row: VendorAccount) -> str:
        services.delete_account(row)
        return f"Deleted the vendor account “{row}”."

    @admin.action(description="Test the connection")
    def test(self, request: HttpRequest, queryset: QuerySet[VendorAccount]) -> None:
        act_on_each(request, queryset, services.check_account)


def _build_text_field(label: str, help_text: str = "") -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.Textarea({"rows": 2}), help_text=help_text)


class SchemaForm(forms.ModelForm):
    """Edits a schema as text. `SchemaAdmin` adds the text fields, which depend on `SHAPE_TYPES`."""

    class Meta:
        model = LabelSchema
        fields = ["project", "name"]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.instance.pk:
            self.initial = {**self.initial, **schemas.format_schema_text(self.instance.schema)}

    def clean(self) -> None:
        super().clean()
        with refusals_as_form_errors(self, None):
            self.instance.content = schemas.parse_schema_text(self.cleaned_data).as_json()
            self.cleaned_data["name"] = services.clean_display_name(self.cleaned_data.get("name", ""), "schema")


_SCHEMA_FIELDS = {
    kind: _build_text_field(title, "Classes, with commas between them.") for kind, title in SHAPE_TYPES.items()
}
_SCHEMA_FIELDS["attributes"] = _build_text_field(
    "Attributes", "One a line, as in “pose: sitting, standing” or “age: number”."
)
_SCHEMA_FIELDS["instructions"] = _build_text_field("Instructions")


@admin.register(LabelSchema)
class SchemaAdmin(DeletingAdmin):
    form = type("SchemaForm", (SchemaForm,), dict(_SCHEMA_FIELDS))
    list_display = ["name", "project"]
    list_filter = ["project"]
    list_select_related = ["project"]
    deletion_consequence = "You can restore a schema from the trash. Rounds keep the copy that they were sent with."

    def delete_row(self, request: HttpRequest, row: LabelSchema) -> str:
        services.delete_schema(row)
        return f"Moved the label schema “{row}” to the trash."


class InProjectField(forms.ModelChoiceField):
    """Shows each choice with its project, since the admin lists the rows of all projects."""

    def label_from_instance(self, row: Any) -> str:
        return f"{row} ({row.project})"


class SendForm(forms.ModelForm):
    """Starts a round. Its `Meta.fields` are in the order of the arguments of `plan_round`."""

    set_id = forms.CharField(label="Set", help_text="Its id, or a version as name@v1.")
    account = InProjectField(VendorAccount.objects.select_related("project"))
    label_schema = InProjectField(LabelSchema.objects.select_related("project"))
    prelabels = forms.CharField(label="Pre-labels", required=False, help_text="A label source to send along.")
    target = forms.CharField(initial=GROUND_TRUTH, help_text="The label source for accepted results.")
    include_abandoned = forms.BooleanField(
        label="Include abandoned assets",
        required=False,
        help_text="Also send those whose tasks a cancelled round has left at a vendor, and perhaps pay twice.",
    )

    class Meta:
        model = Round
        fields = ["set_id", "account", "label_schema", "prelabels", "target", "include_abandoned"]

    def clean(self) -> None:
        if self.errors:
            return
        if self.cleaned_data["account"].project != self.cleaned_data["label_schema"].project:
            raise forms.ValidationError("The account and the schema belong to different projects.")
        with refusals_as_form_errors(self, None):
            services.plan_round(*(self.cleaned_data[name] for name in self.Meta.fields))


@admin.register(Round)
class RoundAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "project", "set_id", "account", "state", "created_at"]
    list_filter = ["state", "project"]
    list_select_related = ["project", "account"]
    actions = ["poll", "cancel"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return True

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **options: Any) -> Any:
        return super().get_form(request, obj, change, **options) if obj else SendForm

    def get_fields(self, request: HttpRequest, obj: Round | None = None) -> Any:
        shown = ["page", "state", "counts", "set_id", "account", "schema_name", "prelabels", "source", "target"]
        return [*shown, "created_by"] if obj else SendForm.Meta.fields

    def page(self, round_: Round) -> str:
        return format_html('<a href="{}">{}</a>', reverse("round", args=[round_.project.name, round_.number]), round_)

    def counts(self, round_: Round) -> str:
        return ", ".join(f"{name}: {count:,}" for name, count in count_items([round_])[round_.pk].items() if count)

    def save_model(self, request: HttpRequest, obj: Round, form: Any, change: bool) -> None:
        round_ = services.send_set(signed_in_user(request), *(form.cleaned_data[name] for name in SendForm.Meta.fields))
        obj.pk = round_.pk
        obj.number = round_.number
        for warning in round_.warnings:
            messages.warning(request, warning)

    @admin.action(description="Check at the vendor")
    def poll(self, request: HttpRequest, queryset: QuerySet[Round]) -> None:
        act_on_each(
            request, queryset, lambda round_: f"Started “{services.request_poll(round_, signed_in_user(request))}”."
        )

    @admin.action(description="Cancel")
    def cancel(self, request: HttpRequest, queryset: QuerySet[Round]) -> None:
        act_on_each(
            request,
            queryset,
            lambda round_: f"{round_} is {services.cancel_round(round_, signed_in_user(request)).state}.",
        )
