"""The client's calls that return a query's matches as a table. They import pyarrow and pandas only when they run."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from scenebox import jsontext
from scenebox.clients.query import Unit
from scenebox.clients.transport import Transport, as_list
from scenebox.errors import Unavailable
from scenebox.extras import import_extra

if TYPE_CHECKING:
    import pandas
    import pyarrow

_ADVICE = "Install SceneBox with its [tables] extra."


class TableCalls:
    """The methods of `SceneEngineClient` that return tables. They need the extra `tables`."""

    _transport: Transport

    def to_arrow(
        self,
        query: str = "",
        fields: Iterable[str] | None = None,
        unit: Unit = "asset",
        predictions: bool = False,
        version: str | None = None,
    ) -> "pyarrow.Table":
        """Return a table of the matches as they were at one moment, in the order of their ids.

        Its first column is `asset.id`. Each other has the type that holds all its values exactly, with null where a
        row has none. A column without such a type, as one of numbers and words, has Arrow's type for JSON text.

        Args:
            query: The query. An empty one matches every asset.
            fields: The columns, named as for `facets`, such as `"camera.lens"` or `"object.label"`. By default
                there is one for each field that has a value.
            unit: With `"object"`, there is a row for each annotation that the query's `object(…)` picks.
            predictions: Whether predictions are among the objects.
            version: A version such as `"train@v2"`, whose frozen labels and metadata answer.

        Raises:
            QueryError: The query is faulty, or no asset has ever had one of the fields.
            Unavailable: The table did not arrive whole.
        """
        pa = import_extra("pyarrow", _ADVICE)
        request = {"query": query, "unit": unit, "predictions": predictions, "version": version}
        data = self._transport.call("POST", "table/", request | {"fields": None if fields is None else as_list(fields)})
        try:
            # An Arrow file ends with its index, so a cut shows even behind a proxy that states no length.
            return pa.ipc.open_file(pa.py_buffer(data)).read_all()
        except (pa.ArrowException, OSError) as error:
            raise Unavailable(f"The table from {self._transport.url} was cut short or damaged: {error}") from None

    def to_pandas(
        self,
        query: str = "",
        fields: Iterable[str] | None = None,
        unit: Unit = "asset",
        predictions: bool = False,
        version: str | None = None,
    ) -> "pandas.DataFrame":
        """Return the table that `to_arrow` gives for `query`, `fields`, `unit`, `predictions` and `version`.

        Integers and booleans have pandas' nullable types, so a missing value never turns the others into floats.
        Lists and JSON are Python objects.
        """
        pd = import_extra("pandas", _ADVICE)
        table = self.to_arrow(query, fields, unit, predictions, version)
        import pyarrow as pa

        nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
        columns = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.type == pa.json_():
                columns[name] = pd.Series([text and jsontext.loads(text) for text in column.to_pylist()], dtype=object)
            elif pa.types.is_list(column.type):  # Arrow would make floats of a list of integers that has a null.
                columns[name] = pd.Series(column.to_pylist(), dtype=object)
            else:
                columns[name] = column.to_pandas(types_mapper=nullable.get, date_as_object=False)
        return pd.DataFrame(columns)
