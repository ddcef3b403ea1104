"""The API's requests and responses for deleting and restoring."""

from rest_framework import serializers

from scenebox.constants import MAX_IDS_PER_REQUEST


class RestoreAssetsSerializer(serializers.Serializer):
    # The ids are checked together afterwards; a field for each would take seconds on a long list.
    ids = serializers.ListField(max_length=MAX_IDS_PER_REQUEST)
