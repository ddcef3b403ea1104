"""A labeling vendor whose annotators need no prompting, for rounds that a script in another process drives."""

import json

from tests.support.vendors.base import KEY, Shape
from tests.support.vendors.scale import ScaleDouble

BEAR = Shape("box", "bear", [[2, 3], [12, 11]], {"pose": "sitting"})


class PromptVendor(ScaleDouble):
    """Has a bear drawn on each of its first `capacity` images by the time that anyone asks."""

    capacity = None

    @property
    def login(self):
        """The address and the key, as one argument for a script."""
        return json.dumps({"url": self.url, "key": KEY})

    def answer(self, *request):
        with self.lock:
            if self.is_open_for_work():
                for asset_id in self.asset_ids()[: self.capacity]:
                    self.submit(asset_id, [BEAR])
        return super().answer(*request)
