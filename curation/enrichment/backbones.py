"""Lets detectors such as DETR run without timm, which needs a torchvision that fits the installed torch."""

from importlib.util import find_spec
from typing import Any

_BASIC = {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}
_BOTTLENECK = {"layer_type": "bottleneck", "hidden_sizes": [256, 512, 1024, 2048]}
_RESNETS = {
    "resnet18": _BASIC | {"depths": [2, 2, 2, 2]},
    "resnet34": _BASIC | {"depths": [3, 4, 6, 3]},
    "resnet50": _BOTTLENECK | {"depths": [3, 4, 6, 3]},
    "resnet101": _BOTTLENECK | {"depths": [3, 4, 23, 3]},
}
_STAGES = range(4)


def replace_timm_resnet(config: Any) -> dict[str, str] | None:
    """If timm is missing and the model's backbone is its plain ResNet, put transformers' equal one into the config.

    Return the patterns that rename the checkpoint's weights for that, or None if the config stays as it is.
    """
    backbone = getattr(config, "backbone_config", None)
    if getattr(backbone, "model_type", "") != "timm_backbone" or find_spec("timm"):
        return None
    assert backbone is not None
    if backbone.backbone not in _RESNETS or getattr(backbone, "output_stride", None) not in (None, 32):
        return None
    import transformers

    config.backbone_config = transformers.ResNetConfig(
        num_channels=backbone.num_channels, out_indices=list(backbone.out_indices), **_RESNETS[backbone.backbone]
    )
    renamed = {r"model\.conv1": "model.embedder.embedder.convolution"}
    renamed[r"model\.bn1"] = "model.embedder.embedder.normalization"
    parts = {r"downsample\.0": "shortcut.convolution", r"downsample\.1": "shortcut.normalization"}
    for number in range(3):
        parts[f"conv{number + 1}"] = f"layer.{number}.convolution"
        parts[f"bn{number + 1}"] = f"layer.{number}.normalization"
    for stage in _STAGES:
        for old, new in parts.items():
            renamed[rf"model\.layer{stage + 1}\.(\d+)\.{old}"] = rf"model.encoder.stages.{stage}.layers.\1.{new}"
    return renamed
