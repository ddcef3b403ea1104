"""Translates a query's tree to a parameterised SQL condition on `assets_asset AS asset`."""

from dataclasses import dataclass
from typing import assert_never

from curation.accounts.models import Project
from curation.core import bitmaps
from curation.core.dates import DATE_PATTERN, is_date
from curation.core.sql import id_array
from curation.query.engine import POSITION_BITS
from curation.query.keys import OBJECT_KEY_SQL
from curation.query.language import fields, positions, tree
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.language.parser import literal
from curation.query.language.resolver import resolve_query
from curation.query.language.values import glob_to_regex
from curation.query.sql.frames import SEQUENCE_JSON, STEP_JSON, compile_frame
from curation.query.sql.statements import Sql, join_conditions, sql

ANNOTATIONS = Sql("assets_labels AS labels, jsonb_array_elements(labels.annotations) AS each (annotation)")
OUTCOME_ANNOTATIONS = Sql(
    "jsonb_array_elements(labels.annotations) WITH ORDINALITY AS each (annotation, number), "
    "LATERAL (SELECT number - 1) AS place (position)"
)
_WIDTH, _HEIGHT = "annotation -> 'bbox' -> 2", "annotation -> 'bbox' -> 3"
_CUBOID_NUMBER = "(annotation -> 'cuboid' -> '{}' -> {})::float8"
_SIZE, _CENTRE = (
    [f"({each} * (abs({each}) > {fields.TINY_LENGTH})::int)" for each in map(_CUBOID_NUMBER.format, [part] * 3, "012")]
    for part in ("size", "center")
)
_CUBOID_MEASURES = (*_SIZE, " * ".join(_SIZE), f"sqrt({' + '.join(f'{each} * {each}' for each in _CENTRE)})")
_INDEXED_FIELDS = {fields.SEQUENCE.keys: SEQUENCE_JSON, fields.STEP.keys: STEP_JSON}
_BUILT_IN_EXPRESSIONS = {name: f"annotation -> '{name}'" for name in fields.get_object_fields(True)} | {
    "width": _WIDTH,
    "height": _HEIGHT,
    "area": f"to_jsonb(({_WIDTH})::float8 * ({_HEIGHT})::float8)",
    **{name: f"to_jsonb({measure})" for name, measure in zip(fields.CUBOID_FIELDS, _CUBOID_MEASURES, strict=True)},
}
VALUE_TEXT = Sql("(value #>> '{}')")
VALUE_INSTANT = sql("CASE WHEN {} ~ {} THEN {}::timestamptz END", VALUE_TEXT, DATE_PATTERN, VALUE_TEXT)
_DEGREE_DECIMALS = 15
"""Angles are rounded to this many decimals, because PostgreSQL raises an error if the square of a tiny one is 0."""


@dataclass(frozen=True)
class FieldLocation:
    """Locates a field's values by a JSONB expression, and by a JSON path into it that unwraps every list."""

    document: Sql
    json_path: str

    def unnest(self) -> Sql:
        """Return an item for a FROM clause that has a row for each `value`."""
        return sql("jsonb_path_query({}, {}::jsonpath) AS value", self.document, self.json_path)

    def any_value(self, json_condition: str) -> Sql:
        """Return a test of whether any value meets a condition in the JSON path language."""
        return sql("(({}) @? {}::jsonpath IS TRUE)", self.document, f"{self.json_path} ? ({json_condition})")

    def any_value_where(self, condition: Sql) -> Sql:
        """Return a test of whether any value meets an SQL condition on `value`."""
        return sql("EXISTS (SELECT FROM {} WHERE {})", self.unnest(), condition)


def compile_query(project: Project, query: str, within_set: str | None = None) -> Sql:
    """Return the condition for the project's matching assets. `within_set` names the live set that holds the query."""
    catalogue = Catalogue(project)
    return compile_tree(catalogue, resolve_query(catalogue, query, within_set))


def compile_tree(catalogue: Catalogue, node: tree.Node) -> Sql:
    """Return the condition for the project's assets that match a resolved tree. None in the trash does."""
    condition = compile_condition(catalogue, node, in_object=False)
    return sql("asset.project_id = {} AND asset.deleted_at IS NULL AND {}", catalogue.project.pk, condition)


def select_annotations(outcomes: tree.StoredOutcomes | None) -> Sql:
    """Return items for a FROM clause that give each `annotation` of `labels`, which may be an evaluation's rows."""
    if outcomes is None:
        return ANNOTATIONS
    return sql("({}) AS labels, {}", select_outcome_rows(outcomes), OUTCOME_ANNOTATIONS)


def select_outcome_rows(outcomes: tree.StoredOutcomes) -> Sql:
    return sql(f"SELECT asset_id, annotations FROM {outcomes.table} WHERE evaluation_id = {{}}", outcomes.evaluation_id)


def locate_field(field: FieldRef) -> FieldLocation:
    if field.scope == fields.BUILT_IN:
        return FieldLocation(Sql(_BUILT_IN_EXPRESSIONS[field.path]), "lax $")
    unwrap = "[*]" * field.list_depth
    return FieldLocation(
        Sql("annotation -> 'attributes'" if field.is_object_field else "asset.metadata"),
        "lax $" + "".join(f".{literal(key)}{unwrap}" for key in field.keys),
    )


def compile_condition(catalogue: Catalogue, node: tree.Node, in_object: bool) -> Sql:
    """Translate a resolved tree. The condition is never NULL, so NOT gives exactly the other rows."""
    match node:
        case tree.And(operands):
            return join_conditions("AND", [compile_condition(catalogue, operand, in_object) for operand in operands])
        case tree.Or(operands):
            return join_conditions("OR", [compile_condition(catalogue, operand, in_object) for operand in operands])
        case tree.Not(operand):
            return sql("(NOT {})", compile_condition(catalogue, operand, in_object))
        case tree.Exists(path):
            return locate_field(catalogue.field(path, in_object)).any_value('@.type() != "null"')
        case tree.Comparison(path, "=", (value,)) if (
            path.keys in _INDEXED_FIELDS and not in_object and not _is_date_value(value)
        ):
            # This form can use the index of frames. These fields never hold lists.
            indexed = _INDEXED_FIELDS[path.keys]
            return sql("({} = {}::jsonb AND {} IS NOT NULL)", indexed, literal(value), indexed)
        case tree.Comparison(path):
            return _compile_comparison(locate_field(catalogue.field(path, in_object)), node)
        case tree.FieldComparison() | tree.Distance():
            first, second = (locate_field(catalogue.field(path, in_object)) for path in tree.get_paths(node))
            if isinstance(node, tree.Distance):
                return _compile_distance(first, second, node)
            return _compile_field_comparison(first, node.operator, second)
        case tree.ObjectCount():
            return _compile_object_count(compile_condition(catalogue, node.condition, in_object=True), node)
        case tree.InFrame(condition):
            return compile_frame(catalogue.project.pk, compile_condition(catalogue, condition, in_object=False))
        case tree.Labelled(source):
            return sql("EXISTS (SELECT FROM assets_labels WHERE asset_id = asset.id AND source = {})", source)
        case tree.ShowPredictions():
            return Sql("TRUE")
        case tree.ExceptSources(sources):
            return sql("(annotation ->> 'source' <> ALL({}::text[]))", sorted(sources))
        case tree.StoredMembers(table, column, owner_id, digest):
            holds = bitmaps.holds_sql("asset.id") if digest else "asset_id = asset.id"
            return sql(f"EXISTS (SELECT FROM {table} WHERE {column} = {{}} AND {holds})", owner_id)
        case tree.Selected(_, object_keys) if in_object and object_keys is not None:
            return sql("({} = ANY({}::bigint[]))", Sql(OBJECT_KEY_SQL), id_array(object_keys.tolist()))
        case tree.Selected(asset_ids):
            return sql("(asset.id = ANY({}::bigint[]))", id_array(asset_ids.tolist()))
        case tree.EvaluatedAssets(outcomes):
            return sql("EXISTS (SELECT FROM ({}) AS scored WHERE asset_id = asset.id)", select_outcome_rows(outcomes))
        case tree.SameObject(condition):
            # The inner tables hide the outer ones, so the outer object is first given another name.
            return sql(
                """EXISTS (
                    SELECT FROM (SELECT labels.asset_id, annotation ->> 'truth_id') AS own (own_asset, own_truth)
                    WHERE EXISTS (
                        SELECT FROM {}
                        WHERE labels.asset_id = own_asset AND annotation ->> 'truth_id' = own_truth AND {}
                    ) OFFSET 0
                )""",
                select_annotations(node.outcomes),
                compile_condition(catalogue, condition, in_object=True),
            )
        case tree.ListedOutcomes(ids):
            object_id = Sql(f"(labels.asset_id << {POSITION_BITS} | position)")
            return sql("({} = ANY({}::bigint[]))", object_id, id_array(ids.tolist()))
        case (
            tree.InSet()
            | tree.InSelection()
            | tree.ListedMembers()
            | tree.InEvaluation()
            | tree.AssetCondition()
            | tree.OutcomeTest()
        ):
            raise ValueError("The tree has not been resolved for SQL.")
    assert_never(node)


def _compile_object_count(annotation_condition: Sql, node: tree.ObjectCount) -> Sql:
    rows = sql(
        "FROM {} WHERE labels.asset_id = asset.id AND {}", select_annotations(node.outcomes), annotation_condition
    )
    if (node.operator, node.count) == (">=", 1):
        return sql("EXISTS (SELECT {})", rows)
    return sql("((SELECT count(*) {}) {} {})", rows, Sql(node.operator), node.count)


def _compile_comparison(location: FieldLocation, node: tree.Comparison) -> Sql:
    if node.operator == "in":
        return _compile_membership(location, node.values)
    [value] = node.values
    if node.operator == "contains":
        return location.any_value_where(sql("jsonb_typeof(value) = 'string' AND strpos({}, {}) > 0", VALUE_TEXT, value))
    if node.operator == "matches":
        return location.any_value(f'@ like_regex {literal(glob_to_regex(str(value)))} flag "s"')
    if _is_date_value(value):
        return location.any_value_where(sql("{} {} {}::timestamptz", VALUE_INSTANT, Sql(node.operator), value))
    operator = "==" if node.operator == "=" else node.operator
    return location.any_value(f"@ {operator} {literal(value)}")


def _compile_field_comparison(left: FieldLocation, operator: tree.Operator, right: FieldLocation) -> Sql:
    """Compare two fields without trying every pair of their values, since both may be long lists."""
    if operator == "=":
        return sql("EXISTS (({}) INTERSECT ({}))", _select_comparable(left), _select_comparable(right))
    lower, higher = (left, right) if "<" in operator else (right, left)
    return sql(
        """EXISTS (
            SELECT FROM (SELECT DISTINCT ON (kind) * FROM ({}) AS own ORDER BY kind, measure, text) AS low
            JOIN (SELECT DISTINCT ON (kind) * FROM ({}) AS own ORDER BY kind, measure DESC, text DESC) AS high
                USING (kind)
            WHERE (low.measure, low.text) {} (high.measure, high.text)
        )""",
        _select_comparable(lower),
        _select_comparable(higher),
        Sql(operator.replace(">", "<")),
    )


def _select_comparable(location: FieldLocation) -> Sql:
    """Return a subquery for each value's kind, and for the two columns that order the values of one kind."""
    return sql(
        """
        SELECT CASE WHEN instant IS NULL THEN type ELSE 'date' END AS kind,
            CASE WHEN type = 'string' THEN to_jsonb(coalesce(extract(epoch FROM instant), 0)) ELSE value END AS measure,
            CASE WHEN type = 'string' AND instant IS NULL THEN {} ELSE '' END COLLATE "C" AS text
        FROM (SELECT value, jsonb_typeof(value) AS type, {} AS instant FROM {} OFFSET 0) AS typed
        WHERE type IN ('boolean', 'number', 'string')
        """,
        VALUE_TEXT,
        VALUE_INSTANT,
        location.unnest(),
    )


def _compile_distance(latitude: FieldLocation, longitude: FieldLocation, node: tree.Distance) -> Sql:
    """Translate `positions.measure_distances`."""
    return sql(
        """EXISTS (
            SELECT FROM ({}) AS north (degrees, difference), ({}) AS east (degrees, difference)
            WHERE round(2 * {} * asin(sqrt(least(1,
                sin(radians(north.difference) / 2) ^ 2
                + cos(radians(north.degrees)) * cos(radians({})) * sin(radians(east.difference) / 2) ^ 2
            ))) * {}) / {} {} {}::float8
        )""",
        _select_degrees(latitude, positions.LATITUDE_RANGE, node.centre[0]),
        _select_degrees(longitude, positions.LONGITUDE_RANGE, node.centre[1]),
        positions.EARTH_RADIUS,
        round(node.centre[0], _DEGREE_DECIMALS),
        positions.STEPS_PER_METRE,
        positions.STEPS_PER_METRE,
        Sql(node.operator),
        node.metres,
    )


def _select_degrees(location: FieldLocation, allowed: tuple[int, int], centre: float) -> Sql:
    """Return a subquery for the field's only number and its difference from `centre`. It may have no row."""
    return sql(
        """
        SELECT round(min(value::numeric), {})::float8, round(min(value::numeric) - {}::numeric, {})::float8
        FROM {} WHERE jsonb_typeof(value) = 'number'
        HAVING min(value::numeric) = max(value::numeric) AND min(value::numeric) BETWEEN {} AND {}
        OFFSET 0
        """,
        _DEGREE_DECIMALS,
        repr(centre),
        _DEGREE_DECIMALS,
        location.unnest(),
        *allowed,
    )


def _compile_membership(location: FieldLocation, values: tuple[tree.Value, ...]) -> Sql:
    dates = [value for value in values if _is_date_value(value)]
    others = [literal(value) for value in values if not _is_date_value(value)]
    conditions = []
    if others:
        conditions.append(sql("value = ANY({}::jsonb[])", others))
    if dates:
        conditions.append(sql("{} = ANY({}::timestamptz[])", VALUE_INSTANT, dates))
    return location.any_value_where(join_conditions("OR", conditions))


def _is_date_value(value: tree.Value) -> bool:
    return isinstance(value, str) and is_date(value)
