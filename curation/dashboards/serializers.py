"""The API's requests and responses for dashboards and their charts."""

from typing import Any

from rest_framework import serializers

from curation.core.api import QueryField
from curation.dashboards.downloads import CONTENT_TYPES
from curation.dashboards.models import Chart
from curation.dashboards.services import MAX_CHARTS, MAX_NAME_CHARACTERS


class ChartSettingsSerializer(serializers.Serializer):
    """What a chart shows. Whatever is left out has its default, or stays as it is."""

    kind = serializers.ChoiceField(Chart.Kind.choices)
    label_source = serializers.CharField(required=False, allow_blank=True, trim_whitespace=False)
    title = serializers.CharField(required=False, allow_blank=True, max_length=MAX_NAME_CHARACTERS)
    width = serializers.IntegerField(
        required=False, min_value=0, max_value=max(Chart.Width.values), help_text="0 is automatic, and 3 the whole row."
    )
    height = serializers.IntegerField(required=False, min_value=1, max_value=max(Chart.Height.values))

    def get_fields(self) -> dict[str, serializers.Field]:
        # A serializer's own attribute is called `fields`, so this one cannot be declared in the class.
        names = serializers.ListField(child=serializers.CharField(), required=False, max_length=2)
        return super().get_fields() | {"fields": names}


class ChartSerializer(ChartSettingsSerializer):
    id = serializers.IntegerField()


class ChartChangeSerializer(ChartSettingsSerializer):
    kind = serializers.ChoiceField(Chart.Kind.choices, required=False)
    position = serializers.IntegerField(required=False, min_value=0, max_value=MAX_CHARTS, help_text="From 0.")


class DashboardScopeSerializer(serializers.Serializer):
    """The assets that charts count."""

    set_id = serializers.CharField(required=False, allow_blank=True, help_text="A set or a version; empty for all.")
    query = QueryField(required=False)
    compared_id = serializers.CharField(required=False, allow_blank=True, help_text="A second set or version.")
    label_sources = serializers.ListField(
        child=serializers.CharField(trim_whitespace=False), required=False, max_length=100
    )

    def validate_label_sources(self, names: list[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))

    def validate_query(self, query: str) -> str:
        return query.strip()


class DashboardChangeSerializer(DashboardScopeSerializer):
    name = serializers.CharField(required=False)


class NewDashboardSerializer(DashboardScopeSerializer):
    name = serializers.CharField()
    charts = serializers.ListField(
        child=ChartSettingsSerializer(),
        required=False,
        max_length=MAX_CHARTS,
        help_text="By default they are made of the fields that vary.",
    )


class DashboardSerializer(DashboardScopeSerializer):
    id = serializers.IntegerField()
    name = serializers.CharField()
    url = serializers.SerializerMethodField()
    charts = ChartSerializer(many=True)
    created_by = serializers.CharField(allow_null=True)
    created_at = serializers.DateTimeField()

    def get_url(self, dashboard: Any) -> str:
        return self.context["request"].build_absolute_uri(dashboard.get_absolute_url())


class ChartFileRequestSerializer(DashboardScopeSerializer):
    chart = ChartSettingsSerializer()
    file_format = serializers.ChoiceField(list(CONTENT_TYPES))


class ChartFileSerializer(serializers.Serializer):
    content = serializers.CharField(help_text="The text of the SVG or CSV file.")
