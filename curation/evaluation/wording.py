"""What the pages call each task, metric and error type, and the few words that explain it."""

from typing import NamedTuple


class Term(NamedTuple):
    title: str
    meaning: str


TASKS = {
    "detection": "Boxes",
    "instances": "Instance masks",
    "keypoints": "Keypoints",
    "semantic": "Semantic masks",
    "classification": "Classification",
}
_COCO_METRICS = ("AP", "AP50", "AP75", "AR100")
MAIN_METRICS = {
    "detection": _COCO_METRICS,
    "instances": _COCO_METRICS,
    "keypoints": ("AP", "AP50", "AP75", "AR"),
    "semantic": ("mIoU", "mean_accuracy", "pixel_accuracy"),
    "classification": ("accuracy", "balanced_accuracy", "top5_accuracy", "F1"),
}
CLASS_METRICS = {
    "detection": ("AP", "AP50"),
    "instances": ("AP", "AP50"),
    "keypoints": ("AP", "AP50"),
    "semantic": ("IoU", "accuracy"),
    "classification": ("F1", "precision", "recall"),
}
"""The first of each is the one by which two evaluations' classes are compared."""
COUNTS = {"labels": "Labels", "tp": "Hits", "fp": "False alarms", "fn": "Misses"}
ERROR_TYPES = {
    "class": Term("Wrong class", "It lies on a label of another class."),
    "place": Term("Badly placed", "Its class is right, but it overlaps the label too little."),
    "duplicate": Term("Duplicate", "A more confident prediction has found that label."),
    "background": Term("Background", "No label explains it."),
    "missed": Term("Missed", "No prediction comes near this label."),
}
LABEL_ERROR_KINDS = {
    "wrong_class": "Wrong class",
    "missing": "Missing label",
    "spurious": "Spurious label",
    "badly_placed": "Badly placed",
}
_MEANINGS = {
    "AP": "Average precision, over all classes and from loose to exact fits. COCO's main figure.",
    "AP50": "Average precision when a loose fit counts: {fit} of 0.5.",
    "AP75": "Average precision when only a close fit counts: {fit} of 0.75.",
    "APs": "AP of objects below 32 × 32 pixels.",
    "APm": "AP of objects from 32 × 32 to 96 × 96 pixels.",
    "APl": "AP of objects above 96 × 96 pixels.",
    "AR": "Average recall: the share of labels that are found, from loose to exact fits.",
    "AR50": "Recall when a loose fit counts.",
    "AR75": "Recall when only a close fit counts.",
    "AR1": "Average recall with one prediction for each image and class.",
    "AR10": "Average recall with ten predictions for each image and class.",
    "AR100": "Average recall: the share of labels that are found, from loose to exact fits.",
    "ARs": "Average recall of small objects.",
    "ARm": "Average recall of medium objects.",
    "ARl": "Average recall of large objects.",
    "mIoU": "How well the predicted and labelled pixels overlap, averaged over the classes.",
    "mean_accuracy": "The share of a class's pixels that are found, averaged over the classes.",
    "pixel_accuracy": "The share of all pixels that get the right class.",
    "accuracy": "The share of assets whose most confident class is right.",
    "top5_accuracy": "The share of assets with the right class in the top five, if the model names several.",
    "balanced_accuracy": "Accuracy with the same weight for every class, however rare.",
    "precision": "The share of a class's predictions that are right, averaged over the classes.",
    "recall": "The share of a class's labels that are found, averaged over the classes.",
    "F1": "Precision and recall in one figure, averaged over the classes.",
}


def get_title(metric: str) -> str:
    """Return a metric's name for people. Abbreviations such as mIoU stay as they are."""
    return metric.replace("top5", "top-5").replace("_", " ").capitalize() if metric.islower() else metric


def get_fit_measure(task: str) -> str:
    return "a keypoint similarity (OKS)" if task == "keypoints" else "an overlap (IoU)"


def describe_metric(task: str, metric: str) -> Term:
    return Term(get_title(metric), _MEANINGS.get(metric, "").format(fit=get_fit_measure(task)))
