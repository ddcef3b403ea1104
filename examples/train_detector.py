"""Trains a small Faster R-CNN of torchvision from scratch, straight from a query. It needs torchvision.

export SCENEBOX_TOKEN=$(cat .scenebox/admin-token)
python examples/train_detector.py 'asset.type = "image" and objects() >= 1'
"""

import argparse

import torch
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import Conv2dNormActivation
from torchvision.transforms import v2

from scenebox.clients import SceneEngineClient

HEIGHT, WIDTH = 128, 160


def build_model(num_classes: int) -> nn.Module:
    """Return a detector that is small enough for a CPU. Any other of torchvision's takes the same batches."""
    backbone = nn.Sequential(*(Conv2dNormActivation(*pair, stride=2) for pair in ((3, 16), (16, 32), (32, 32))))
    backbone.out_channels = 32
    return FasterRCNN(
        backbone,
        min_size=HEIGHT,
        max_size=WIDTH,
        rpn_anchor_generator=AnchorGenerator(sizes=((16, 40, 96),), aspect_ratios=((0.5, 1, 2),)),
        rpn_pre_nms_top_n_train=200,
        box_head=TwoMLPHead(32 * 7 * 7, 128),
        box_predictor=FastRCNNPredictor(128, num_classes),
        box_batch_size_per_image=32,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("query", nargs="?", default='asset.type = "image" and objects() >= 1')
    parser.add_argument("--project", default="default")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()

    streamable_set = SceneEngineClient(project=args.project).get_streamable_set(query=args.query)
    print(f"Training on {len(streamable_set)} images; to repeat this run, use set_id={streamable_set.version!r}")
    augment = v2.Compose([v2.RandomIoUCrop(min_scale=0.6), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()])
    loader = streamable_set.pytorch_dataloader(
        batch_size=8,
        shuffle=True,
        num_workers=args.workers,
        target="detection",
        augment=augment,
        image_size=(HEIGHT, WIDTH),
    )
    torch.manual_seed(0)
    model = build_model(1 + len(streamable_set.classes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for epoch in range(args.epochs):
        total_loss = 0.0
        for images, _, targets in loader:
            for target in targets:
                target["labels"] += 1  # torchvision's detectors keep 0 for the background.
            loss = sum(model(list(images / 255), targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item()
        print(f"epoch {epoch}: loss {total_loss / len(loader):.4f}")
    print(loader.stats)


if __name__ == "__main__":
    main()
