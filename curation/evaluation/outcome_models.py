"""An evaluation's frozen objects, and what people have decided about its likely label errors."""

from django.conf import settings
from django.db import models

from curation.assets.models import Asset


class Outcomes(models.Model):
    """Holds an evaluation's objects on one asset that it scored. A row is written once, and only queries read it.

    These are no label source, so that no edit, version, export or count of annotations can ever meet them.
    """

    pk = models.CompositePrimaryKey("evaluation_id", "asset_id")
    evaluation = models.ForeignKey("evaluation.Evaluation", models.CASCADE, "+", db_constraint=False, db_index=False)
    asset = models.ForeignKey(Asset, models.CASCADE, "+", db_constraint=False)
    annotations = models.JSONField(help_text="As they were scored, each with its outcome. A hit is its prediction.")

    def __str__(self) -> str:
        return f"Outcomes of evaluation {self.evaluation_id} on asset {self.asset_id}"


class Decision(models.Model):
    """Says that somebody accepted or dismissed a likely label error."""

    evaluation = models.ForeignKey("evaluation.Evaluation", models.CASCADE, "decisions", db_index=False)
    asset = models.ForeignKey(Asset, models.CASCADE, "+", db_constraint=False)
    key = models.TextField(help_text="Names the error among those of its evaluation.")
    is_accepted = models.BooleanField()
    annotation_id = models.TextField(blank=True, help_text="The label that accepting it edited, added or deleted.")
    change_id = models.BigIntegerField(null=True, help_text="That edit's change in the history, which may expire.")
    decided_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, "+", null=True)
    decided_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["evaluation", "key"], name="one_decision_per_label_error")]

    def __str__(self) -> str:
        return self.key
