"""The parameters of the viewer of all sensors."""

from typing import Any

from django import forms

from curation.browse.forms import QueryForm, VersionForm
from curation.core.forms import ListField
from curation.drives.panels import MAX_SENSORS_SHOWN
from curation.drives.timeline import FollowedTrack
from scenebox.errors import InvalidInput

_MAX_INTEGER = 2**63 - 1


class DriveForm(QueryForm):
    """Reads the sequence, and the grid's query. `track` is the `FollowedTrack`, or None."""

    sequence = forms.CharField(strip=False)
    track = forms.CharField(required=False, strip=False)
    label = forms.CharField(required=False, strip=False)
    source = forms.CharField(required=False, strip=False)

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        track = FollowedTrack(data["source"], data["label"], data["track"]) if data["track"] else None
        return data | {"track": track, "version": data["version"] or ""}


class FrameForm(DriveForm):
    """Reads the frame that lies `by` frames from `step`. With a track, only the frames that it is in count."""

    step = forms.IntegerField(required=False, initial=-_MAX_INTEGER, min_value=-_MAX_INTEGER, max_value=_MAX_INTEGER)
    by = forms.IntegerField(required=False, initial=0, min_value=-_MAX_INTEGER, max_value=_MAX_INTEGER)
    without = ListField(label="Hidden sensors")


class ProjectionForm(VersionForm):
    camera = forms.CharField()
    cloud = ListField(label="Clouds", required=True)

    def clean_cloud(self) -> list[str]:
        if len(self.cleaned_data["cloud"]) > MAX_SENSORS_SHOWN:
            raise InvalidInput(f"At most {MAX_SENSORS_SHOWN} clouds are projected together.")
        return self.cleaned_data["cloud"]
