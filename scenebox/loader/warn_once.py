"""Gives each warning about a loader's samples once, however many samples it concerns."""

import warnings

from scenebox.errors import SceneBoxWarning


class WarnOnce:
    """Call this with a message. It must not name an asset, because repeats from all workers are told by their text."""

    def __init__(self) -> None:
        self._given: dict[str, object] = {}

    def __call__(self, message: str) -> None:
        token = object()
        if self._given.setdefault(message, token) is token:  # This is atomic, so only one thread warns.
            warnings.warn(message, SceneBoxWarning, stacklevel=1)
