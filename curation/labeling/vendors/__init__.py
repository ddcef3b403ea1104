"""The supported vendors. A connector is imported when it is first needed, since its SDK is slow to load."""

from importlib import import_module
from typing import NamedTuple

from curation.labeling.vendors.base import Connector


class Vendor(NamedTuple):
    """What is known about a vendor without importing its connector, which is the `CONNECTOR` of `module`."""

    title: str
    module: str
    hosted_url: str = ""
    issues_webhook_secret: bool = False
    """Whether the vendor chooses the webhook's secret. For the other vendors, SceneBox generates it."""

    @property
    def connector(self) -> type[Connector]:
        return import_module(f"{__name__}.{self.module}").CONNECTOR


VENDORS = {
    "label-studio": Vendor("Label Studio", "label_studio"),
    "cvat": Vendor("CVAT", "cvat", "https://app.cvat.ai"),
    "scale": Vendor("Scale", "scale", "https://api.scale.com/v1", issues_webhook_secret=True),
    "segments": Vendor("Segments.ai", "segments", "https://api.segments.ai", issues_webhook_secret=True),
}
