"""The admin's list of evaluations."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from curation.core.admin import ReadOnlyAdmin
from curation.evaluation.models import Evaluation


@admin.register(Evaluation)
class EvaluationAdmin(ReadOnlyAdmin):
    list_display = ["name", "project", "task", "reference", "predictions", "asset_count", "score", "created_at"]
    list_filter = ["project", "task"]
    list_select_related = ["project"]
    search_fields = ["name", "predictions", "run"]
    exclude = ["per_class_json"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Evaluation]:
        return super().get_queryset(request).defer("per_class_json")

    def score(self, evaluation: Evaluation) -> str:
        value = evaluation.metrics[evaluation.headline]
        return "" if value is None else f"{evaluation.headline} {value:.3f}"
