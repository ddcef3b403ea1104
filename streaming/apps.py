"""Packs versions into shards and issues their manifests.

This package has no `__init__.py`: mosaicml-streaming installs a package of the same name, and ours must not
overwrite its files.
"""

import os

from django.apps import AppConfig


class StreamingConfig(AppConfig):
    name = "streaming"
    path = os.path.dirname(__file__)

    def ready(self) -> None:
        from curation.browse.versions import register_original_opener
        from streaming import eviction, services  # noqa: F401 (Importing it registers the job kinds.)
        from streaming.originals import open_original_in_row

        register_original_opener(open_original_in_row)
