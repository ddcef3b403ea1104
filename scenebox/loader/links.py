"""A verified manifest whose URLs can be renewed."""

import base64
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from scenebox.errors import IntegrityError, Unavailable
from scenebox.shards.index import decode_index
from scenebox.shards.manifest import Manifest, verify_manifest

_NEARLY_EXPIRED_SECONDS = 600


class Links:
    """Shared by a set's loaders and their threads. It can be pickled and forked."""

    def __init__(self, signed: str, public_key: str | bytes, renewal: Callable[[], str] | None) -> None:
        self.manifest = verify_manifest(signed, public_key)
        self.signed = signed
        inline = self.manifest.inline_index
        self.index: np.ndarray | None = decode_index(base64.b64decode(inline)) if inline else None
        """Without one in the manifest, the first pass fetches it."""
        self._public_key, self._renewal = public_key, renewal
        self._locks: dict[int, threading.Lock] = {}
        self._last_failure = (0.0, "")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_locks": {}}

    @property
    def can_renew(self) -> bool:
        return self._renewal is not None

    def renew(self, refused: Manifest) -> None:
        """Of all the threads whose URL was refused, only the first asks the server."""
        asked_at = time.time()
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._renewal is None or self.manifest is not refused:
                return
            if self._last_failure[0] > asked_at:
                raise Unavailable(self._last_failure[1])
            try:
                signed = self._renewal()
            except Unavailable as error:
                self._last_failure = (time.time(), str(error))
                raise
            fresh = verify_manifest(signed, self._public_key)
            if (fresh.snapshot, fresh.index.sha256) != (refused.snapshot, refused.index.sha256):
                raise IntegrityError(f"{refused.version} now has other shards than before. Get the set again.")
            self.manifest, self.signed = fresh, signed

    def renew_if_nearly_expired(self) -> None:
        """For URLs that leave our hands, where a refusal cannot be answered with a renewal."""
        if self.manifest.expires_at - time.time() < _NEARLY_EXPIRED_SECONDS:
            with suppress(Unavailable):
                self.renew(self.manifest)
