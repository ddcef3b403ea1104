"""The forms of the storage page."""

from typing import Any

from django import forms

from curation.core.forms import PageForm
from curation.limits.quotas import MAX_QUOTA_BYTES

GIGABYTE = 2**30
"""Pages show all sizes in this unit's powers."""


class QuotaForm(PageForm):
    """Reads a quota, which is under `size` in bytes. A blank one is None."""

    gigabytes = forms.FloatField(label="Quota", required=False, min_value=0, max_value=MAX_QUOTA_BYTES // GIGABYTE)

    def validated_data(self) -> dict[str, Any]:
        gigabytes = super().validated_data()["gigabytes"]
        return {"size": None if gigabytes is None else round(gigabytes * GIGABYTE)}
