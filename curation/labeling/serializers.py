"""The requests and responses of the labeling API. No serializer ever returns a secret."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from curation.jobs.serializers import JobSerializer
from curation.labeling.models import Item, LabelSchema, Round, VendorAccount
from curation.labeling.progress import COUNTS, count_items
from curation.labeling.schemas import ATTRIBUTE_TYPES
from curation.labeling.services import MAX_ITEMS
from curation.labeling.vendor_session import build_webhook_url
from curation.labeling.vendors import VENDORS
from scenebox.constants import GROUND_TRUTH


class AccountSerializer(serializers.ModelSerializer):
    webhook_url = serializers.SerializerMethodField()

    class Meta:
        model = VendorAccount
        fields = ["name", "vendor", "url", "organization", "public_url", "webhook_url"]

    def get_webhook_url(self, account: VendorAccount) -> str:
        return build_webhook_url(account)


class AccountChangeSerializer(serializers.Serializer):
    secret = serializers.CharField(default="", allow_blank=True, write_only=True, help_text="The API key.")
    webhook_secret = serializers.CharField(default="", allow_blank=True, write_only=True)
    url = serializers.CharField(required=False, allow_blank=True)
    organization = serializers.CharField(required=False, allow_blank=True)
    public_url = serializers.CharField(required=False, allow_blank=True, help_text="Defaults to this request's origin.")


class NewAccountSerializer(AccountChangeSerializer):
    name = serializers.CharField()
    vendor = serializers.ChoiceField([(key, vendor.title) for key, vendor in VENDORS.items()])


class MessageSerializer(serializers.Serializer):
    message = serializers.CharField()


class LabelAttributeSerializer(serializers.Serializer):
    name = serializers.CharField()
    type = serializers.CharField(required=False, help_text=f"One of {', '.join(ATTRIBUTE_TYPES)}.")
    choices = serializers.ListField(child=serializers.CharField(), required=False)


@extend_schema_field(serializers.DictField(child=serializers.ListField(child=serializers.CharField())))
class _ClassesField(serializers.JSONField):
    """Documents the shape of a schema's classes. `clean_schema` validates them."""


@extend_schema_field(LabelAttributeSerializer(many=True))
class _AttributesField(serializers.JSONField):
    """Documents the shape of a schema's attributes. `clean_schema` validates them."""


class LabelSchemaSerializer(serializers.Serializer):
    name = serializers.CharField()
    classes = _ClassesField(help_text='The class names for each shape type, as in {"box": ["car"]}.')
    attributes = _AttributesField(default=list, help_text="The questions that are asked about each shape.")
    instructions = serializers.CharField(default="", allow_blank=True)

    def to_representation(self, saved: LabelSchema) -> dict[str, Any]:
        return super().to_representation(saved.content | {"name": saved.name})


class NewRoundSerializer(serializers.Serializer):
    set_id = serializers.CharField(help_text="A set, or a version as name@v1.")
    account = serializers.CharField()
    schema = serializers.CharField()
    prelabels = serializers.CharField(default=None, allow_null=True, allow_blank=True, trim_whitespace=False)
    target = serializers.CharField(default=GROUND_TRUTH, trim_whitespace=False)
    include_abandoned = serializers.BooleanField(
        default=False, help_text="Whether to also send assets that a cancelled round has left at a vendor."
    )


class RoundCountsSerializer(serializers.Serializer):
    """The number of a round's items in each state, with each verdict, and at each stage."""

    def get_fields(self) -> dict[str, serializers.Field]:
        return {name: serializers.IntegerField() for name in COUNTS}


class RoundSerializer(serializers.ModelSerializer):
    state = serializers.CharField(help_text=", ".join(Round.State.values))
    account = serializers.CharField(source="account.name")
    schema = serializers.CharField(source="schema_name")
    label_source = serializers.CharField(source="source")
    previous = serializers.IntegerField(source="previous.number", allow_null=True)
    url = serializers.CharField(source="place.url", allow_null=True, help_text="The round's page at the vendor.")
    warnings = serializers.ListField(child=serializers.CharField())
    counts = serializers.SerializerMethodField()
    job = JobSerializer(allow_null=True)
    poll_job = JobSerializer(allow_null=True)

    class Meta:
        model = Round
        fields = [
            *("number", "state", "account", "schema", "set_id", "prelabels", "label_source", "target", "previous"),
            *("url", "warnings", "counts", "links_revoked", "job", "poll_job", "polled_at", "created_at"),
        ]

    @extend_schema_field(RoundCountsSerializer)
    def get_counts(self, round_: Round) -> dict[str, int]:
        # A list passes the counts of its whole page in the context, which takes one query.
        counts_by_round = self.context.get("counts") or count_items([round_])
        return counts_by_round[round_.pk]


class RoundChangeSerializer(serializers.Serializer):
    links_revoked = serializers.BooleanField()


class ItemSerializer(serializers.ModelSerializer):
    asset_id = serializers.CharField()
    uri = serializers.CharField(source="asset.uri")
    state = serializers.CharField(help_text=", ".join(Item.State.values))
    url = serializers.CharField(source="vendor_url", help_text="The task's page at the vendor.")
    verdict = serializers.CharField(help_text="accepted, rejected, or empty.")
    reviewed_by = serializers.CharField(source="reviewed_by.username", allow_null=True)
    resent_in = serializers.IntegerField(source="resent_in.number", allow_null=True)

    class Meta:
        model = Item
        fields = [
            *("asset_id", "uri", "state", "url", "note"),
            *("verdict", "comment", "reviewed_by", "reviewed_at", "resent_in"),
        ]


class CancelSerializer(serializers.Serializer):
    force = serializers.BooleanField(default=False, help_text="Whether to cancel without calling the vendor.")


class ReviewSerializer(serializers.Serializer):
    verdict = serializers.ChoiceField(Item.Verdict.choices)
    ids = serializers.ListField(
        default=None, allow_null=True, max_length=MAX_ITEMS, help_text="Defaults to all that wait for review."
    )
    comment = serializers.CharField(default=None, allow_null=True, allow_blank=True)
    force = serializers.BooleanField(default=False, help_text="Whether to go ahead in spite of warnings.")
