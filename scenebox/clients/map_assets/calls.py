"""The client's call that runs a user's function over a query, and stores what it returns."""

import hashlib
import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from scenebox.clients.editing import EditingCalls
from scenebox.clients.indexing import IndexingCalls
from scenebox.clients.jobs import Report
from scenebox.clients.map_assets.identity import forget_opaque_objects, identify
from scenebox.clients.map_assets.journal import Inputs, Journal, open_journal
from scenebox.clients.query import QueryCalls
from scenebox.clients.runs import Run, get_run_name
from scenebox.clients.sets import DEFAULT_LABEL_SOURCES
from scenebox.clients.streaming import StreamingCalls
from scenebox.clients.transport import as_list, encode_json
from scenebox.display import is_notebook
from scenebox.errors import InvalidInput, LoaderError, SceneBoxError, SceneBoxWarning, name_some
from scenebox.loader.batching import describe_asset, describe_error
from scenebox.loader.options import StreamOptions, check_int, check_optional_int

_PARTS = ("image", "metadata", "annotations")
_PREFETCHED_TOGETHER = 8
_KEYS_WITHOUT_GEOMETRY = {"label", "confidence", "attributes"}
_SECONDS_BETWEEN_LOG_LINES = 30


class MapCalls(EditingCalls, IndexingCalls, QueryCalls, StreamingCalls):
    """The method of `SceneEngineClient` that runs your own code on assets. docs/notebooks.md has the details."""

    def map_assets(
        self,
        fn: Callable[..., Any],
        query: str = "",
        field: str | None = None,
        *,
        label_source: str | None = None,
        run: Run | str | None = None,
        batch_size: int | None = None,
        decode: str = "pil",
        image_size: tuple[int, int] | int | None = None,
        num_workers: int = 0,
        label_sources: Iterable[str] = DEFAULT_LABEL_SOURCES,
        resume: bool | None = None,
        progress: bool = True,
    ) -> Report:
        """Stream a query's matches through a function on this machine, and store what it returns as one change.

        Results are kept on this machine until all are there. After an interruption or an error, the same call goes on
        with the assets that are left, provided that the function and all that it refers to are unchanged.

        Args:
            fn: A function or model of `(image)`, `(image, metadata)` or `(image, metadata, annotations)`.
            query: A query that picks the assets.
            field: The metadata field that gets each result, as a query spells it. Without this or `label_source`,
                `fn` returns a dict of fields, or None to leave the asset as it is.
            label_source: A source of predictions that gets each result, which is then a list of annotations.
            run: With `label_source`, the run that trained the model, or its name.
            batch_size: With this, `fn` gets up to so many of each part at once, and returns a result for each.
            decode: What an image is: `"pil"`, `"tensor"` for torch, `"raw"` for a NumPy array of the file's own depth
                and bands, or `"bytes"`.
            image_size: The `(height, width)` to which images are stretched. A batch of tensors is then one tensor.
            num_workers: The number of processes that fetch and decode. With 0, threads do. `fn` runs in this process.
            label_sources: The label sources whose annotations `fn` gets.
            resume: True keeps an unfinished call's results although the function has changed, as after mending a
                fault. False discards them.
            progress: Whether to show a progress bar.

        Returns:
            A report that counts the assets that were `updated` or `unchanged`.

        Raises:
            LoaderError: `fn` has raised. The message names the asset, and `details["ids"]` has its id or its batch's.
            InvalidInput: `fn` has returned something that cannot be stored.
        """
        if field is not None and label_source is not None:
            raise InvalidInput("Give field for values or label_source for annotations, not both.")
        if run is not None and label_source is None:
            raise InvalidInput("A run is kept with predictions, so it needs a label_source.")
        batch_size = check_optional_int("batch_size", batch_size, minimum=1)
        check_int("num_workers", num_workers, minimum=0)
        size = (image_size, image_size) if isinstance(image_size, int) else image_size
        size = StreamOptions(decode=decode, image_size=size).image_size
        function = _Function(fn, _count_parts(fn), batch_size is not None, field, label_source, size is not None)
        run_name = get_run_name(run)
        if label_sources is not DEFAULT_LABEL_SOURCES:
            label_sources = as_list(label_sources)
        self._check_target(field, label_source)
        if not self.count(query):
            return Report()

        stream = self.get_streamable_set(query=query, label_sources=label_sources)
        open_loader: Callable[..., Any] = stream.pytorch_dataloader if decode == "tensor" else stream.batches
        options: dict[str, Any] = {"decode": decode, "image_size": size, "rank": 0, "world_size": 1}
        loader = open_loader(batch_size or _PREFETCHED_TOGETHER, num_workers=num_workers, **options)
        state = loader.state_dict()
        # The server is known by its key, since one on this machine may come back on another port.
        call = [self.public_key(), self._transport.project, query.strip(), function.name, field, label_source]
        with open_journal([*call, decode, size, list(label_sources)]) as journal:
            _begin(journal, function, state["snapshot"], resume)
            try:
                if (done := journal.count()) < len(stream):
                    loader.load_state_dict(state | {"remaining": [[done, len(stream)]], "order_world_size": 1})
                    with _open_bar(function.name, done, len(stream), progress) as bar:
                        function.run(loader, journal, bar.update)
                report = self._store(journal, field, label_source, run_name)
            except BaseException as error:
                journal.note_function(identify(fn))
                if kept := journal.count():
                    error.add_note(
                        f"{kept:,} of {len(stream):,} results are kept, and the same call goes on from there. "
                        "If you change the function and still want them, add resume=True."
                    )
                raise
            journal.is_finished = True
        forget_opaque_objects()
        return report

    def _check_target(self, field: str | None, label_source: str | None) -> None:
        """Raise now what storing would raise after all the work. Writing no values checks the token and the field."""
        self._transport.call("POST", "values/", {"field": field, "values": {}})
        if label_source and (label_source, "labels") in ((each["name"], each["kind"]) for each in self.label_sources()):
            raise InvalidInput(f"The label source {label_source!r} holds labels. Give predictions another name.")

    def _store(self, journal: Journal, field: str | None, label_source: str | None, run: str | None) -> Report:
        counts: Counter[str] = Counter()
        problems: list[dict[str, str]] = []
        with self._transport.one_change(journal.change_key):
            for results in journal.read_for_storing():
                if label_source is None:
                    report = self.set_values(field, results)
                else:
                    report = self.add_predictions(label_source, results, run)
                counts.update(updated=report.updated, unchanged=report.unchanged, annotations=report.annotations)
                problems += report.problems
        return Report(0, counts["updated"], counts["unchanged"], annotations=counts["annotations"], problems=problems)


@dataclass(frozen=True)
class _Function:
    """A user's function, with what it takes and what it must return."""

    fn: Callable[..., Any]
    part_count: int
    is_batched: bool
    field: str | None
    label_source: str | None
    is_resized: bool

    @property
    def name(self) -> str:
        return str(getattr(self.fn, "__name__", type(self.fn).__name__))

    def run(self, loader: Iterable[Any], journal: Journal, advance: Callable[[int], Any]) -> None:
        """Put a result for each of the loader's samples into the journal, as soon as it is known."""
        batches: Any = iter(loader)
        with closing(batches):  # A notebook keeps the last traceback, which would keep the loader's workers alive.
            for batch in batches:
                count = len(batch[1])
                for rows in [range(count)] if self.is_batched else (range(row, row + 1) for row in range(count)):
                    inputs = [self._describe_inputs(batch[1][row], batch[2][row]) for row in rows]
                    known = list(map(journal.find, inputs))
                    new = self._call(batch, [row for row, result in zip(rows, known, strict=True) if result is None])
                    journal.add(inputs, [result or next(new) for result in known])
                    advance(len(rows))

    def _describe_inputs(self, metadata: dict[str, Any], annotations: list[Any]) -> Inputs:
        labels = hashlib.sha256(encode_json([metadata, annotations][: self.part_count - 1])).hexdigest()
        return Inputs(metadata["asset"]["id"], metadata["asset"]["sha256"], labels)

    def _call(self, batch: Sequence[Any], rows: list[int]) -> Iterator[bytes]:
        """Call the function once, and yield its result for each row as JSON."""
        assets = [dict(batch[1][row]["asset"]) for row in rows]  # The function may change its metadata.
        parts = batch[: self.part_count]
        if not self.is_batched:
            arguments = [part[rows[0]] for part in parts]
        elif len(rows) == len(batch[1]):
            arguments = list(parts)
        else:
            arguments = [[part[row] for row in rows] if isinstance(part, list) else part[rows] for part in parts]
        try:
            returned = self.fn(*arguments)
            results = list(returned) if self.is_batched and _is_series(returned) else [returned]
        except Exception as error:
            message = f"{self.name} failed on {name_some(list(map(describe_asset, assets)))}: {describe_error(error)}"
            raise LoaderError(message, {"ids": [asset["id"] for asset in assets]}) from error
        if self.is_batched and (len(results) != len(rows) or not _is_series(returned)):
            raise InvalidInput(f"With batch_size, {self.name} must return a list of one result for each of its images.")
        for asset, result in zip(assets, results, strict=True):
            try:
                encoded = encode_json(self._check(result))
            except SceneBoxError as error:
                message = f"What {self.name} returned for {describe_asset(asset)} cannot be stored. {error}"
                raise InvalidInput(message, {"ids": [asset["id"]]}) from None
            yield encoded

    def _check(self, result: Any) -> Any:
        if self.label_source is not None:
            if not isinstance(result, list | tuple) or not all(isinstance(a, Mapping) and "label" in a for a in result):
                raise InvalidInput("With label_source, return a list of dicts that each have a label, or [].")
            if self.is_resized and any(each.keys() - _KEYS_WITHOUT_GEOMETRY for each in result):
                raise InvalidInput("Shapes on a stretched image would not fit the original. Leave out image_size.")
        elif self.field is None:
            if not isinstance(result, Mapping | None):
                raise InvalidInput(f"Give a field for this {type(result).__name__}, or return a dict of fields.")
            return {} if result is None else result
        return result


def _is_series(value: Any) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0
    )


def _count_parts(fn: Callable[..., Any]) -> int:
    """Return how many of a sample's parts a function takes: those that it requires, or names."""
    if not callable(fn):
        raise InvalidInput(f"map_assets takes a function first, and then the query, not {str(fn)[:60]!r}.")
    count = 1
    with suppress(TypeError, ValueError):  # Some built-in functions have no signature.
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
        positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        for number, each in enumerate(positional, 1):
            if each.default is each.empty or (each.name,) == _PARTS[number - 1 : number]:
                count = number
    if count > len(_PARTS):
        raise InvalidInput(f"The function needs {count} arguments, and can get only {', '.join(_PARTS)}.")
    return count


def _begin(journal: Journal, function: _Function, snapshot: str, resume: bool | None) -> None:
    identity = identify(function.fn)
    if resume is None and (changed := journal.find_differences(identity)) and (count := journal.count("is_own")):
        message = (
            f"An unfinished call left {count:,} results, but {function.name} may have changed: "
            f"{name_some(changed)}. It starts again. To keep those results, interrupt it and add resume=True."
        )
        warnings.warn(SceneBoxWarning(message), stacklevel=3)
    journal.begin(identity, snapshot, resume)


def _open_bar(title: str, done: int, total: int, is_shown: bool) -> tqdm:
    is_watched = is_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    interval = 0.2 if is_watched else _SECONDS_BETWEEN_LOG_LINES
    return tqdm(desc=title, initial=done, total=total, unit=" assets", disable=not is_shown, mininterval=interval)
