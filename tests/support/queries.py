"""Runs queries in the test process, on the engine that the test chooses."""

from unittest import mock

from curation.indexing.services import add_unprobed
from curation.query.services import find_page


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


def list_matches(project, query, sort=None, page_size=1_000, unit="asset"):
    """Return the ids of all matches, by following the cursors from page to page."""
    ids, cursor = [], None
    while True:
        page = find_page(project, query, page_size, sort, cursor, unit=unit)
        ids += page.ids
        if not (cursor := page.next_cursor):
            return ids
