"""Loads exports as their real readers do, and writes what each found as JSON.

The arguments are the file to write, and then a task and a folder for each export.
"""

import json
import sys
from pathlib import Path

import numpy as np


def load_with_ultralytics(folder, task):
    from ultralytics.cfg import get_cfg
    from ultralytics.data.dataset import SemanticDataset, YOLODataset
    from ultralytics.data.utils import check_det_dataset

    config = check_det_dataset(folder / "data.yaml", autodownload=False)
    found = {"names": list(config["names"].values())}
    for split in filter(config.get, ("train", "val", "test")):
        dataset_class = SemanticDataset if task == "semantic" else YOLODataset
        dataset = dataset_class(img_path=config[split], data=config, task=task, imgsz=64, augment=False, hyp=get_cfg())
        found[split] = {}
        for index, labels in enumerate(dataset.labels):
            pixels, size, _ = dataset.load_image(index)
            assert dataset[index]["img"].shape[0] == 3
            sample = {"size": size, "mean": pixels.mean(), "classes": labels["cls"].reshape(-1)}
            sample |= {"boxes": labels["bboxes"], "polygons": labels["segments"], "keypoints": labels.get("keypoints")}
            if task == "semantic":
                sample["mask"] = dataset.load_mask(index)
            found[split][Path(labels["im_file"]).stem] = sample
    return found


def load_with_torchvision(folder):
    from torchvision.datasets import VOCDetection

    found = {}
    for split in ("train", "val", "trainval"):
        if (folder / f"VOCdevkit/VOC2012/ImageSets/Main/{split}.txt").exists():
            dataset = VOCDetection(folder, image_set=split)
            found[split] = {
                Path(file).stem: {"mean": np.mean(image), "objects": target["annotation"]["object"]}
                for file, (image, target) in zip(dataset.images, dataset, strict=True)
            }
    return found


def load_with_datasets(folder, task):
    import datasets

    loaded = datasets.load_dataset(str(folder)) if task == "card" else datasets.load_dataset(task, data_dir=str(folder))
    found = {"features": next(iter(loaded.values())).features.to_dict()}
    for split, rows in loaded.items():
        found[split] = {Path(row["image"].filename).stem: row | {"image": row["image"].size} for row in rows}
    return found


def load(task, folder):
    if task == "voc":
        return load_with_torchvision(folder)
    return load_with_datasets(folder, task) if task in ("imagefolder", "card") else load_with_ultralytics(folder, task)


if __name__ == "__main__":
    output, *arguments = sys.argv[1:]
    results = [load(task, Path(folder)) for task, folder in zip(arguments[::2], arguments[1::2], strict=True)]
    Path(output).write_text(json.dumps(results, default=lambda array: array.tolist()))
