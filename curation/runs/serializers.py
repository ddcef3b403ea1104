"""The requests and responses of the API for runs and for predicting."""

import math
from typing import Any

from rest_framework import serializers

from curation.core.api import QueryField
from curation.runs.models import Loader, LoaderInput
from curation.runs.services import RunSummary, get_purposes
from curation.runs.streams import KINDS, walk_inputs
from scenebox.constants import MAX_QUALITY, MAX_RESIZED_SIDE, MAX_RUN_NAME_CHARACTERS, MAX_RUN_URL_CHARACTERS

MAX_INPUTS = 1_000
_MAX_DEPTH = 40
"""A loader's streams nest 16 deep, and a mix takes two levels of serializers."""
_MAX_SAMPLES = 2**62


def _name_field(**options: Any) -> serializers.CharField:
    return serializers.CharField(max_length=MAX_RUN_NAME_CHARACTERS, help_text="The name of the run.", **options)


class _FiniteField(serializers.FloatField):
    def to_internal_value(self, data: Any) -> float:
        if not math.isfinite(number := super().to_internal_value(data)):
            self.fail("invalid")
        return number


class RunNameSerializer(serializers.Serializer):
    name = _name_field()


class StartRunSerializer(RunNameSerializer):
    url = serializers.CharField(
        default="", allow_blank=True, max_length=MAX_RUN_URL_CHARACTERS, help_text="Where the run is tracked."
    )


class RecordedSerializer(serializers.Serializer):
    id = serializers.IntegerField(source="run.pk")
    name = serializers.CharField(source="run.name")
    url = serializers.CharField(source="run.url")
    warnings = serializers.ListField(child=serializers.CharField(), help_text="What could not be recorded as it was.")


class SamplingSerializer(serializers.Serializer):
    """Says how samples are drawn. It has exactly one of `version`, `balanced`, `weighted` and `mix`."""

    def get_fields(self) -> dict[str, serializers.Field]:
        optional: dict[str, Any] = {"required": False}
        return {
            "version": serializers.IntegerField(help_text="A position in `inputs`.", **optional),
            "balanced": SamplingSerializer(**optional),
            "weighted": SamplingSerializer(**optional),
            "mix": serializers.ListSerializer(
                child=SamplingSerializer(), allow_empty=False, max_length=MAX_INPUTS, **optional
            ),
            "column": serializers.CharField(trim_whitespace=False, help_text="What it draws by.", **optional),
            "weights": serializers.ListField(
                child=_FiniteField(min_value=0), max_length=MAX_INPUTS, allow_null=True, **optional
            ),
            "epoch_size": serializers.IntegerField(min_value=1, max_value=_MAX_SAMPLES, allow_null=True, **optional),
        }

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        depth, field = 0, self.parent
        while field is not None:
            depth, field = depth + 1, field.parent
        if depth > _MAX_DEPTH:
            raise serializers.ValidationError({"mix": "The streams are nested too deeply."})
        return super().to_internal_value(data)

    def to_representation(self, instance: Any) -> Any:
        return instance  # It was validated before it was stored, and DRF would add a null for each key that it lacks.

    def validate(self, stream: dict[str, Any]) -> dict[str, Any]:
        if sum(kind in stream for kind in KINDS) != 1:
            raise serializers.ValidationError(f"Give exactly one of {', '.join(KINDS)}.")
        if ("balanced" in stream or "weighted" in stream) and "column" not in stream:
            raise serializers.ValidationError("Give the column that it draws by.")
        if stream.get("weights") is not None and len(stream["weights"]) != len(stream.get("mix", ())):
            raise serializers.ValidationError("Give one weight for each stream of the mix.")
        return stream


class ResizeSerializer(serializers.Serializer):
    short_side = serializers.IntegerField(min_value=1, max_value=MAX_RESIZED_SIDE, required=False)
    long_side = serializers.IntegerField(min_value=1, max_value=MAX_RESIZED_SIDE, required=False)
    quality = serializers.IntegerField(min_value=1, max_value=MAX_QUALITY)


class KeptClassSerializer(serializers.Serializer):
    name = serializers.CharField(trim_whitespace=False)
    labels = serializers.ListField(child=serializers.CharField(trim_whitespace=False), help_text="Those it stands for.")


class StreamedVersionSerializer(serializers.Serializer):
    """One version in a loader's stream."""

    project = serializers.CharField(max_length=200)
    version = serializers.CharField(max_length=300, help_text="As name@v1.")
    snapshot = serializers.CharField(max_length=64, help_text="From its manifest.")
    selection = serializers.CharField(max_length=64, default="", allow_blank=True, help_text="From its manifest.")
    filters = serializers.ListField(child=QueryField(), default=list, help_text="The queries given to `filter`.")
    classes = KeptClassSerializer(many=True, default=None, allow_null=True, help_text="Null if it keeps all.")
    unit = serializers.CharField(max_length=20, default="asset")
    clip_frames = serializers.IntegerField(min_value=1, required=False, help_text="Only for a stream of clips.")
    clip_stride = serializers.IntegerField(min_value=1, required=False)
    resize = ResizeSerializer(default=None, allow_null=True, help_text="The size of its smaller copies.")
    samples = serializers.IntegerField(min_value=0, max_value=_MAX_SAMPLES)


class LoaderOptionsSerializer(serializers.Serializer):
    shuffle = serializers.BooleanField(allow_null=True, help_text="Null if other code shuffles, as with webdataset.")
    seed = serializers.IntegerField(default=None, allow_null=True)
    shuffle_buffer = serializers.IntegerField(default=None, allow_null=True)
    image_size = serializers.ListField(child=serializers.IntegerField(), max_length=2, default=None, allow_null=True)
    target = serializers.CharField(max_length=20, default=None, allow_null=True)
    sensors = serializers.ListField(
        child=serializers.CharField(trim_whitespace=False), required=False, help_text="Only for a stream of frames."
    )
    window = serializers.ListField(child=serializers.IntegerField(), required=False, allow_null=True)
    edges = serializers.CharField(max_length=20, required=False)


class RecordSerializer(serializers.Serializer):
    """What a loader says about itself."""

    run = _name_field()
    purpose = serializers.ChoiceField(Loader.Purpose.values, default="", allow_blank=True)
    inputs = serializers.ListField(child=StreamedVersionSerializer(), max_length=MAX_INPUTS)
    stream = SamplingSerializer()
    samples = serializers.IntegerField(min_value=0, max_value=_MAX_SAMPLES, help_text="In an epoch, over all ranks.")
    options = LoaderOptionsSerializer()

    def validate(self, record: dict[str, Any]) -> dict[str, Any]:
        if [position for position, _ in walk_inputs(record["stream"])] != list(range(len(record["inputs"]))):
            raise serializers.ValidationError({"stream": "It must name each of the inputs once, in their order."})
        return record


class RecordedInputSerializer(StreamedVersionSerializer):
    is_available = serializers.BooleanField(help_text="False if the version is deleted, or was never found here.")


class PurposeSerializer(serializers.Serializer):
    purpose = serializers.ChoiceField(Loader.Purpose.values)


class RecordedLoaderSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    purpose = serializers.ChoiceField(Loader.Purpose.values)
    is_purpose_stated = serializers.BooleanField()
    inputs = RecordedInputSerializer(many=True)
    stream = SamplingSerializer()
    samples = serializers.IntegerField()
    options = LoaderOptionsSerializer()
    recorded_at = serializers.DateTimeField()


class RunSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    name = serializers.CharField()
    url = serializers.CharField(allow_null=True)
    project = serializers.CharField()
    versions = serializers.ListField(
        child=serializers.CharField(), help_text="As name@v1, or project/name@v1 for another project's."
    )
    label_sources = serializers.ListField(child=serializers.CharField(), help_text="Those with its predictions.")
    loaders = RecordedLoaderSerializer(many=True)
    created_by = serializers.CharField(allow_null=True)
    created_at = serializers.DateTimeField()

    def to_representation(self, summary: RunSummary) -> dict[str, Any]:
        run, purposes = summary.run, get_purposes(summary.loaders)
        loaders = [_describe_loader(loader, purposes[loader.pk]) for loader in summary.loaders]
        own = {"url": run.url or None, "project": run.project.name, "created_by": run.created_by, "loaders": loaders}
        return super().to_representation(vars(run) | vars(summary) | own)


def _describe_loader(loader: Loader, purpose: str) -> dict[str, Any]:
    inputs = list(map(_describe_input, loader.inputs.all()))
    return vars(loader) | {"purpose": purpose, "is_purpose_stated": bool(loader.stated_purpose), "inputs": inputs}


def _describe_input(each: LoaderInput) -> dict[str, Any]:
    names = {"project": each.current_project_name, "version": each.version_name}
    return each.details | names | {"is_available": each.version_id is not None}


class RunFilterSerializer(serializers.Serializer):
    version = serializers.CharField(required=False, help_text="Only runs that streamed this version, as name@v1.")
    asset_id = serializers.CharField(required=False, help_text="Only runs whose loaders could draw this asset.")


class PredictSerializer(serializers.Serializer):
    model = serializers.CharField(help_text="Give owner/name on the Hugging Face hub, or a folder on the workers.")
    query = QueryField(default="")
    label_source = serializers.CharField(
        default=None, allow_null=True, trim_whitespace=False, help_text="The default is the last part of `model`."
    )
    min_confidence = _FiniteField(
        min_value=0,
        max_value=1,
        default=None,
        allow_null=True,
        help_text="The default is 0.05 for a detector, 0.5 for a multi-label classifier, and 0 for any other.",
    )
    run = _name_field(default=None, allow_null=True)
