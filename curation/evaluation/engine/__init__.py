"""Scores predictions against labels, without Django.

`evaluate` matches the two sides once and returns a `Result`, which can be stored. Every other function answers from a
result, for all of its assets or for those whose ids it is given. Answers can be written as JSON, and a metric that is
undefined is None.
"""

from curation.evaluation.engine.building import Image, evaluate
from curation.evaluation.engine.class_maps import normalize_class_name, suggest_class_map
from curation.evaluation.engine.comparison import LabelKey, compare, find_differing_objects, find_reshaped_labels
from curation.evaluation.engine.counting import (
    confusion,
    counts,
    curves,
    error_types,
    pixel_assets,
    unlabelled_pixel_assets,
)
from curation.evaluation.engine.figures import find_hits, find_metric_objects, find_noted_objects, list_notes_on_objects
from curation.evaluation.engine.label_quality import LABEL_ERROR_KINDS, label_errors
from curation.evaluation.engine.result import ERRORS, HEADLINE, OUTCOMES, TASKS, Result, outcomes
from curation.evaluation.engine.scoring import list_metrics, metrics, per_class, summarize
from curation.evaluation.engine.slices import by, count_single_values, weak_slices

__all__ = [
    "ERRORS",
    "HEADLINE",
    "LABEL_ERROR_KINDS",
    "OUTCOMES",
    "TASKS",
    "Image",
    "LabelKey",
    "Result",
    "by",
    "compare",
    "confusion",
    "count_single_values",
    "counts",
    "curves",
    "error_types",
    "evaluate",
    "find_differing_objects",
    "find_hits",
    "find_metric_objects",
    "find_noted_objects",
    "find_reshaped_labels",
    "label_errors",
    "list_metrics",
    "list_notes_on_objects",
    "metrics",
    "normalize_class_name",
    "outcomes",
    "per_class",
    "pixel_assets",
    "suggest_class_map",
    "summarize",
    "unlabelled_pixel_assets",
    "weak_slices",
]
