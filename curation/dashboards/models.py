from typing import Any

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse

from curation.accounts.models import Project
from curation.core.readable import readable_field


class Dashboard(models.Model):
    """A page of charts that all members of a project see. It stores no figures, so it always shows current data."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="dashboards")
    name = models.CharField(max_length=200)
    set_id = models.TextField(blank=True, help_text="A set or a version; empty for the whole project.")
    query = models.TextField(blank=True)
    compared_id = models.TextField(blank=True, help_text="A second set or version, drawn on the same charts.")
    label_sources = ArrayField(models.TextField(), default=list, help_text="Those that it counted when it was saved.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("dashboard", args=[self.project.name, self.pk])


class Chart(models.Model):
    """Says what one chart shows. The charts of the default dashboard are never saved."""

    class Kind(models.TextChoices):
        COUNTS = "counts", "Counts"
        BARS = "bars", "Bars"
        HISTOGRAM = "histogram", "Histogram"
        TIME = "time", "Time series"
        HEAT = "heat", "Heat map of two fields"
        MAP = "map", "GPS positions"
        CLASSES = "classes", "Class balance"
        SIZES = "sizes", "Box sizes"

    class Width(models.IntegerChoices):
        AUTOMATIC = 0, "Automatic"
        ONE_COLUMN = 1, "One column"
        TWO_COLUMNS = 2, "Two columns"
        WHOLE_ROW = 3, "The whole row"

    class Height(models.IntegerChoices):
        NORMAL = 1, "Normal"
        TALL = 2, "Tall"
        VERY_TALL = 3, "Very tall"

    SETTINGS = ("kind", "fields", "label_source", "title", "width", "height")
    """These are all that a user chooses about a chart, apart from its position."""
    FIELD_COUNTS = {"bars": 1, "histogram": 1, "time": 1, "heat": 2, "map": 2}
    """The user chooses this many fields for each kind of chart."""
    BUILT_IN_FIELDS = {"classes": ["label"], "sizes": ["height", "width"]}
    """These kinds always count the same fields of annotations."""

    dashboard = models.ForeignKey(Dashboard, models.CASCADE, related_name="charts")
    position = models.PositiveIntegerField()
    kind = models.CharField(max_length=20, choices=Kind)
    fields = ArrayField(models.TextField(), default=list)
    label_source = models.TextField(blank=True, help_text="Whose annotations are counted; empty for all.")
    title = models.CharField(max_length=200, blank=True, default="", help_text="Empty for one made of its fields.")
    width = models.PositiveSmallIntegerField(choices=Width, default=Width.AUTOMATIC)
    height = models.PositiveSmallIntegerField(choices=Height, default=Height.NORMAL)

    class Meta:
        ordering = ["position", "pk"]

    def __str__(self) -> str:
        return self.title or self.default_title

    @property
    def default_title(self) -> str:
        names = list(map(readable_field, self.fields))
        if self.kind == self.Kind.TIME:
            return f"Over time, by {names[0]}"
        return " by ".join(names) if names and self.kind != self.Kind.MAP else self.get_kind_display()

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.SETTINGS}

    @property
    def parameters(self) -> dict[str, str | list[str]]:
        """These are the URL parameters from which `ChartForm` reads the chart back."""
        return {"kind": self.kind, "field": self.fields, "label_source": self.label_source, "title": self.title}
