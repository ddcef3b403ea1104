"""Runs queries in the test process, on the engine that the test chooses."""

from unittest import mock

import pyarrow as pa

from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.indexing.services import add_unprobed
from curation.query.services import find_page
from curation.query.tables.writing import write_table


def only_sql():
    """Return a context in which queries ignore the column cache."""
    return mock.patch("curation.query.services.get_fresh_state", return_value=None)


def only_cache():
    """Return a context in which a query fails if the column cache cannot answer it."""
    return mock.patch("curation.query.services.SqlResultSet", side_effect=AssertionError("SQL had to answer."))


def add_records(project, numbered):
    """Add pairs of a number and a record, and return the assets' ids. Using a number again edits that asset."""
    root = project.sources.get().uri
    records = [{"uri": f"{root}/{number}.jpg", **record} for number, record in numbered]
    return list(map(int, add_unprobed(project, records)["ids"]))


def place_in_drives(project, places_by_id):
    """Set assets' own fields, such as `sequence` and `step`, as indexing does."""
    uris = dict(project.assets.filter(pk__in=places_by_id).values_list("pk", "uri"))
    write_assets(project, [AssetChange(uris[id_], properties=place) for id_, place in places_by_id.items()])


def list_matches(project, query, sort=None, page_size=1_000, unit="asset", grouping=None):
    """Return the ids of all matches, by following the cursors from page to page."""
    ids, cursor = [], None
    while True:
        page = find_page(project, query, page_size, sort, cursor, unit=unit, grouping=grouping)
        ids += page.ids
        if not (cursor := page.next_cursor):
            return ids


def read_table(project, query="", fields=None, unit="asset"):
    with write_table(project, query, fields, unit) as file:
        return pa.ipc.open_file(file.read()).read_all()
