"""The API's requests and responses for saved views, by whose rules the grid reads its address, and contact sheets."""

from rest_framework import serializers

from curation.core.api import QueryField
from curation.query.serializers import CountRequestSerializer
from scenebox.constants import MAX_TILES_PER_SHEET

MODES = ("assets", "objects", "frames", "sequences")
MAX_FACETS = 40
MAX_RANKED = 10_000
_MAX_NAME_CHARACTERS = 200
_MAX_FIELD_CHARACTERS = 1_000


class ViewOptionsSerializer(serializers.Serializer):
    """Each of these is a parameter of the grid's address."""

    sort = serializers.CharField(required=False, trim_whitespace=False, help_text="A field; `-field` descends.")
    mode = serializers.ChoiceField(MODES, required=False, help_text="What a tile stands for.")
    sensor = serializers.CharField(
        required=False,
        trim_whitespace=False,
        max_length=_MAX_FIELD_CHARACTERS,
        help_text="The sensor that the tiles of frames and sequences show.",
    )
    f = serializers.ListField(
        child=serializers.CharField(trim_whitespace=False, max_length=_MAX_FIELD_CHARACTERS),
        required=False,
        max_length=MAX_FACETS,
        help_text="The sidebar's fields.",
    )
    text = serializers.CharField(required=False, help_text="Rank by likeness to this description.")
    like = serializers.RegexField(
        r"^[0-9]+(:\S+)?$",
        required=False,
        max_length=_MAX_NAME_CHARACTERS,
        error_messages={"invalid": "Give an asset's id, or ASSET_ID:ANNOTATION_ID for an object."},
        help_text="Rank by likeness to this asset, or to the object `ASSET_ID:ANNOTATION_ID`.",
    )
    image = serializers.CharField(required=False, max_length=64, help_text="Rank by likeness to this dropped image.")
    limit = serializers.IntegerField(required=False, min_value=1, max_value=MAX_RANKED, help_text="Of a ranking.")
    embeddings = serializers.CharField(required=False, help_text="Those that a ranking and the map use.")
    duplicates = serializers.ChoiceField(["all", "spare"], required=False, help_text="Show duplicates, by group.")
    lasso = serializers.IntegerField(required=False, min_value=1, max_value=2**53, help_text="A stored selection.")
    panel = serializers.SlugField(required=False, max_length=50, help_text="The panel that is open.")
    colour = serializers.CharField(required=False, trim_whitespace=False, help_text="The field that colours the map.")
    size = serializers.IntegerField(required=False, min_value=90, max_value=480, help_text="Of a tile, in pixels.")
    plain = serializers.BooleanField(required=False, help_text="Hide the overlays.")


class ViewNameSerializer(serializers.Serializer):
    name = serializers.CharField(max_length=_MAX_NAME_CHARACTERS)


class NewViewSerializer(ViewNameSerializer, ViewOptionsSerializer):
    query = QueryField(default="")
    version = serializers.CharField(default="", allow_blank=True, help_text="Show this version, such as `train@v2`.")
    replace = serializers.BooleanField(default=False, help_text="Replace a view that has this name.")


class SavedViewSerializer(ViewNameSerializer, ViewOptionsSerializer):
    id = serializers.IntegerField()
    query = QueryField()
    version = serializers.CharField(allow_blank=True)
    url = serializers.URLField(help_text="Opens the view, also after it has been renamed or replaced.")
    created_by = serializers.CharField(allow_null=True)
    created_at = serializers.DateTimeField()


class ContactSheetRequestSerializer(CountRequestSerializer):
    """A query, and how many of its assets or objects are shown."""

    sort = serializers.CharField(default="", allow_blank=True, trim_whitespace=False, help_text="As in `search/`.")
    limit = serializers.IntegerField(default=24, min_value=1, max_value=MAX_TILES_PER_SHEET)


class TileSerializer(serializers.Serializer):
    asset_id = serializers.CharField()
    annotation_id = serializers.CharField(allow_null=True)
    title = serializers.CharField()
    detail = serializers.CharField(help_text="Its labels, the value that it is sorted by, or why it has no picture.")
    badge = serializers.CharField(allow_blank=True, help_text="Such as a video's length.")
    picture = serializers.CharField(allow_null=True, help_text="A JPEG file in base64.")
    shapes = serializers.CharField(allow_blank=True, help_text="The annotations as SVG elements.")
    view_box = serializers.CharField(allow_blank=True, help_text="The SVG view box in which they cover the picture.")


class ContactSheetSerializer(serializers.Serializer):
    count = serializers.IntegerField(help_text="The number of all matches.")
    tiles = TileSerializer(many=True)
