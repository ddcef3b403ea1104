"""Ways to ask queries in the test process, on a path of the test's choice."""

from unittest import mock

from curation.indexing.services import add_unprobed
from curation.query.services import find_page


def only_sql():
    return mock.patch("curation.query.services.get_fresh_state", return_value=None)


def only_cache():
    return mock.patch("curation.query.services.SqlResultSet", side_effect=AssertionError("SQL had to answer."))


def add_records(project, numbered):
    """A number that was used before edits that asset."""
    root = project.sources.get().uri
    records = [{"uri": f"{root}/{number}.jpg", **record} for number, record in numbered]
    return list(map(int, add_unprobed(project, records)["ids"]))


def matches(project, query, sort=None, page_size=1_000, unit="asset"):
    ids, cursor = [], None
    while True:
        page = find_page(project, query, page_size, sort, cursor, unit=unit)
        ids += page.ids
        if not (cursor := page.next_cursor):
            return ids
