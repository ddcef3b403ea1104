"""Keeps robot logs out of versions, and says so.

A log is no sample, and often lies among the files that a team trains on. If versions held logs, each new one would
change the stream, and each deleted one would stop the commit.
"""

from curation.accounts.models import Project
from curation.assets.models import Field
from curation.core.formatting import format_count
from curation.query.language.filters import all_of
from curation.query.services import run_query
from curation.sets.lookup import members_query
from curation.sets.models import AssetSet
from scenebox.errors import QueryError


def members_to_commit_query(asset_set: AssetSet) -> str:
    """Return the query that matches those of a set's members which a version holds."""
    members = members_query(asset_set)
    return f'{members} and asset.type != "log"' if _has_had_logs(asset_set.project) else members


def warn_about_logs(project: Project, query: str) -> list[str]:
    """Return a warning if logs are among the matches that are about to be committed."""
    if not _has_had_logs(project):
        return []
    try:
        count = run_query(project, all_of(query, 'asset.type = "log"'), "asset", lambda matches, _: matches.count())
    except QueryError:
        count = None  # A commit has no time limit, so the limit of a query must not stop it.
    if count == 0:
        return []
    logs = format_count(count, "robot log") if count else "any robot logs"
    return [f"Versions hold no logs, so this one leaves out {logs}. Use extract_frames to get their images and clouds."]


def _has_had_logs(project: Project) -> bool:
    return project.fields.filter(scope=Field.Scope.METADATA, path="asset.messages").exists()
