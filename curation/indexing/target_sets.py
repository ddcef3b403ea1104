"""Adds what a job has found to the set that its caller named."""

from curation.assets.models import Asset
from curation.core.formatting import format_count
from curation.jobs.lease import Lease
from curation.query.sql.statements import Sql
from curation.sets.members import add_unless_removed
from curation.sets.models import AssetSet
from scenebox.errors import name_some

_ASSETS_NAMED = 3


def add_found_assets(lease: Lease, asset_set: AssetSet, condition: Sql) -> None:
    """Add the assets that meet the condition. Those that somebody has removed stay out, and are one problem."""
    left_out = add_unless_removed(asset_set, condition)
    if len(left_out):
        named = Asset.including_trash.filter(pk__in=left_out[:_ASSETS_NAMED].tolist()).order_by("pk")
        paths = name_some([asset.properties["path"] for asset in named], len(left_out))
        lease.problem(
            asset_set.slug,
            f"Left out of this set, because somebody has removed them from it: {format_count(len(left_out))} "
            f"({paths}). add_assets_to_set puts them back.",
        )
