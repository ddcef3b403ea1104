"""Trains a small network to give each pixel its class, from a query's masks and polygons. It needs torchvision.

export SCENEBOX_TOKEN=$(cat .scenebox/admin-token)
python examples/train_segmenter.py 'object(type = "polygon" or type = "mask")'
"""

import argparse

import torch
from torch import nn
from torchvision.ops import Conv2dNormActivation
from torchvision.transforms import v2

from scenebox.clients import SceneEngineClient
from scenebox.targets import UNLABELLED


def build_model(num_classes: int) -> nn.Module:
    """Return four convolutions that shrink the image, and logits for each class that are stretched back over it."""
    return nn.Sequential(
        *(Conv2dNormActivation(*pair, stride=2) for pair in ((3, 16), (16, 32), (32, 64))),
        Conv2dNormActivation(64, 64, dilation=3),
        nn.Conv2d(64, num_classes, 1),
        nn.Upsample(scale_factor=8, mode="bilinear"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("query", nargs="?", default='object(type = "polygon" or type = "mask")')
    parser.add_argument("--project", default="default")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()

    streamable_set = SceneEngineClient(project=args.project).get_streamable_set(query=args.query)
    print(f"Training on {len(streamable_set)} images; to repeat this run, use set_id={streamable_set.version!r}")
    # Cropping to the final size first makes the other steps cheap. The corners that turn into view are unlabelled.
    augment = v2.Compose(
        [
            v2.RandomResizedCrop((64, 96), scale=(0.6, 1)),
            v2.RandomHorizontalFlip(),
            v2.RandomRotation(10),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )
    loader = streamable_set.pytorch_dataloader(
        batch_size=8, shuffle=True, num_workers=args.workers, target="semantic", augment=augment
    )
    torch.manual_seed(0)
    model = build_model(len(streamable_set.classes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(args.epochs):
        total_loss = 0.0
        for images, _, classes in loader:
            loss = nn.functional.cross_entropy(model(images), classes, ignore_index=UNLABELLED, reduction="sum")
            loss = loss / (classes != UNLABELLED).sum().clamp(min=1)  # A mean over no labelled pixel would be NaN.
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item()
        print(f"epoch {epoch}: loss {total_loss / len(loader):.4f}")
    print(loader.stats)


if __name__ == "__main__":
    main()
