"""Writes the lists of images that Ultralytics' `data.yaml` names as its splits."""

import yaml

from curation.formats.writers.base import Export, Sample

_MIN_SIDE = 10


class SplitLists:
    """Collects the images of each split, and reports where Ultralytics would not use them as expected."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._files: dict[str | None, list[str]] = {}

    def add(self, sample: Sample) -> None:
        self._files.setdefault(sample.split, []).append(sample.file)
        if min(sample.facts["width"], sample.facts["height"]) < _MIN_SIDE:
            self._export.report_loss(sample, f"Ultralytics skips an image with a side under {_MIN_SIDE} pixels.")

    def write(self, **config: object) -> None:
        """Write a list for each split, and a `data.yaml` that names them and holds these further keys."""
        text = yaml.safe_dump(self._write_lists() | config, allow_unicode=True, sort_keys=False)
        self._export.write("data.yaml", text)

    def _write_lists(self) -> dict[str, object]:
        report = self._export.report
        if self._files.keys() <= {None}:
            report(
                "There are no splits, so train and val are one folder, and validation would score the training images. "
                "Split the set, and export its parts together."
            )
            return {"train": "images", "val": "images"}
        lists: dict[str, list[str]] = {"train": [], "val": []}
        for split, files in self._files.items():
            name = f"{split or 'unassigned'}.txt"
            self._export.write(name, "".join(f"./images/{file}\n" for file in sorted(files)))
            if key := _get_key(split or "train"):
                lists.setdefault(key, []).append(name)
            else:
                report(f"Ultralytics knows only train, val and test, so data.yaml does not name {name}.")
        if None in self._files:
            report("The images without a split are listed in unassigned.txt, which is used for training.")
        if not lists["train"]:
            report("There is no training split, so Ultralytics cannot train on this export.")
        if not lists["val"] and (stand_in := lists.get("test") or lists["train"]):
            lists["val"] = stand_in
            report(f"Ultralytics needs a validation split, and there is none, so val names {min(stand_in)} too.")
        return {key: names[0] if len(names) == 1 else sorted(names) for key, names in lists.items()}


def _get_key(split: str) -> str | None:
    return next((key for key in ("train", "val", "test") if split.lower().startswith(key)), None)
