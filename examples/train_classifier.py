"""Trains a small network to tell which classes an image shows, straight from a query.

export SCENEBOX_TOKEN=$(cat .scenebox/admin-token)
.venv/bin/python examples/train_classifier.py 'asset.type = "image" and objects() >= 1'
"""

import argparse

import torch
from torch import nn

from scenebox.clients import SceneEngineClient


def build_model(num_classes: int) -> nn.Module:
    """Return three strided convolutions and a linear layer, with one logit for each class."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in ((3, 16), (16, 32), (32, 64)):
        layers += [
            nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, num_classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("query", nargs="?", default='asset.type = "image" and objects() >= 1')
    parser.add_argument("--project", default="default")
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()

    streamable_set = SceneEngineClient(project=args.project).get_streamable_set(query=args.query)
    print(f"Training on {len(streamable_set)} images; to repeat this run, use set_id={streamable_set.version!r}")
    num_classes = len(streamable_set.classes)

    def multi_hot_target(annotations: list[dict]) -> torch.Tensor:
        """Return a vector that is 1 for each class in the image."""
        target = torch.zeros(num_classes)
        target[[annotation["label_index"] for annotation in annotations]] = 1
        return target

    loader = streamable_set.pytorch_dataloader(
        batch_size=16, shuffle=True, image_size=(96, 128), annotation_transform=multi_hot_target
    )
    torch.manual_seed(0)
    model = build_model(num_classes)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(args.epochs):
        total_loss = 0.0
        for images, _, targets in loader:
            loss = nn.functional.binary_cross_entropy_with_logits(model(images / 255), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item()
        print(f"epoch {epoch}: loss {total_loss / len(loader):.4f}")
    print(loader.stats)


if __name__ == "__main__":
    main()
