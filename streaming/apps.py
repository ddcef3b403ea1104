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
        from curation.limits.quotas import register_measurement
        from curation.versions.verification import register_packed_media_check
        from streaming import eviction, services  # noqa: F401 (Importing it registers the job kinds.)
        from streaming.originals import check_packed_media, open_original_in_row
        from streaming.usage import list_usage

        register_measurement(list_usage)
        register_original_opener(open_original_in_row)
        register_packed_media_check(check_packed_media)
