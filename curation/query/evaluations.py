"""Reads the frozen objects of the evaluation that a query is about, for a few assets at a time."""

from collections import defaultdict
from collections.abc import Sequence

from curation.accounts.models import Project
from curation.core.sql import id_array
from curation.query.language import tree
from curation.query.language.fields import OUTCOME_FIELDS, Catalogue
from curation.query.language.filters import get_evaluation_name
from curation.query.language.resolver import get_object_condition, get_outcomes, resolve_query
from curation.query.sql.compiler import compile_condition, select_annotations
from curation.query.sql.statements import Sql, sql, time_limit
from scenebox import jsontext
from scenebox.geometry import Annotation


def find_outcome_objects(project: Project, query: str, asset_ids: Sequence[int]) -> dict[int, list[Annotation]] | None:
    """Return the objects that a query about an evaluation picks on each asset, or None for any other query."""
    if get_evaluation_name(query) is None:
        return None
    catalogue = Catalogue(project)
    node = resolve_query(catalogue, query)
    outcomes = get_outcomes(node)
    assert outcomes
    with time_limit():
        return read_outcome_objects(
            outcomes, asset_ids, compile_condition(catalogue, get_object_condition(node), in_object=True)
        )


def read_outcome_objects(
    outcomes: tree.StoredOutcomes, asset_ids: Sequence[int], condition: Sql | None = None
) -> dict[int, list[Annotation]]:
    """Return each asset's objects in their stored order. An asset that has none gives an empty list."""
    statement = sql(
        """
        SELECT asset_id, json_agg(annotation ORDER BY number)::text FROM {}
        WHERE asset_id = ANY({}::bigint[]) AND {} GROUP BY asset_id
        """,
        select_annotations(outcomes),
        id_array(asset_ids),
        condition or Sql("TRUE"),
    )
    blank = dict.fromkeys(OUTCOME_FIELDS)  # Nulls are not stored.
    found = {asset_id: [blank | each for each in jsontext.loads(text)] for asset_id, text in statement.fetch()}
    return defaultdict(list, found)
