"""The client's calls that record which data a training used, and that run a model on the workers."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from scenebox import display
from scenebox.clients.jobs import Report, run_job_for_report, warn_about_problems
from scenebox.clients.outbox import Record, flush_outboxes, get_outbox
from scenebox.clients.results import RunRecord
from scenebox.clients.transport import Transport, encode_json
from scenebox.constants import MAX_RUN_NAME_CHARACTERS, MAX_RUN_URL_CHARACTERS
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, SceneBoxError

_FLUSH_SECONDS = 10


@dataclass(frozen=True)
class Run:
    """A training run, which loaders and `add_predictions` take as `run`. Get one from `start_run`.

    It can be pickled, and then holds the client's token as a stream does.

    Attributes:
        name: The run's name, which is unique in its project.
        url: The URL that `start_run` was given.
        purpose: `"training"` or `"validation"` if that has been stated for the loaders that get this object.
    """

    _transport: Transport = field(repr=False, compare=False)
    name: str
    url: str | None = None
    purpose: str = ""

    def __post_init__(self) -> None:
        _check_text("name", self.name, MAX_RUN_NAME_CHARACTERS)
        object.__setattr__(self, "name", self.name.strip())
        if not self.name:
            raise InvalidInput("A run needs a name.")
        if self.url is not None:
            _check_text("url", self.url, MAX_RUN_URL_CHARACTERS)

    def __str__(self) -> str:
        return self.name

    def _repr_html_(self) -> str:
        shown = {"Project": self._transport.project, "Tracked at": self.url, "Its loaders are for": self.purpose}
        return display.card(f"Run “{self.name}”", display.facts(shown))

    def for_validation(self) -> "Run":
        """Return the same run for a loader that the model does not learn from. Its assets are no training data."""
        return dataclasses.replace(self, purpose="validation")

    def for_training(self) -> "Run":
        """Return the same run for a loader that counts as training data even if it does not shuffle."""
        return dataclasses.replace(self, purpose="training")

    def wait_until_recorded(self, timeout: float = 30) -> bool:
        """Return whether the server has all that this process said about the run, after waiting if need be.

        Args:
            timeout: The most seconds to wait.
        """
        return get_outbox(self._transport.url).wait_for_run(self._transport.project, self.name, timeout)

    def record_loader(self, record: dict[str, Any]) -> None:
        """Send a loader's record in the background. Loaders call this themselves.

        Args:
            record: The loader's description of its stream.
        """
        versions = " + ".join(dict.fromkeys(each["version"] for each in record["inputs"]))
        subject = f"the loader of {versions} in the run “{self.name}”"
        self._send(subject, "run-loaders/", record | {"run": self.name, "purpose": self.purpose})

    def _send(self, subject: str, path: str, body: dict[str, Any], *raises: type[SceneBoxError]) -> None:
        transport = self._transport
        record = Record(transport, transport.project, self.name, subject, path, encode_json(body), raises)
        get_outbox(transport.url).send(record)


def _check_text(name: str, text: Any, most: int) -> None:
    if not isinstance(text, str) or len(text) > most or "\0" in text or text.encode(errors="ignore").decode() != text:
        raise InvalidInput(f"A run's {name} must be valid text of at most {most:,} characters, not {text!r:.80}.")


def get_run_name(run: Any) -> str | None:
    """Return the name of a run that is given as a `Run`, as an entry of `runs()` or by that name."""
    name = run.get("name") if isinstance(run, Mapping) else getattr(run, "name", run)
    if run is not None and not isinstance(name, str):
        raise InvalidInput(f"run must be a name, or an object that has one, and is {run!r}.")
    return name


def wait_for_records(transport: Transport | None = None) -> None:
    """Give this process's late records a chance to arrive, before a call whose answer depends on them."""
    flush_outboxes(_FLUSH_SECONDS, transport.url if transport else None)


class RunCalls:
    """The methods of `SceneEngineClient` for runs and for predicting. docs/runs.md describes them."""

    _transport: Transport

    def start_run(self, name: str, url: str | None = None) -> Run:
        """Return the run of this name, which is created if need be. Every rank may call this, and call it again.

        A read-only token is enough. If the server does not answer within a second, this warns and returns, and
        the run is recorded in the background.

        Args:
            name: The run's name, of up to 200 characters.
            url: Where the run is tracked. It replaces the run's earlier one.

        Raises:
            PermissionDenied: The server refused the token within that second.
            NotFound: It said as quickly that there is no such project.
        """
        run = Run(self._transport, name, url)
        body = {"name": run.name, "url": url or ""}
        run._send(f"the start of the run “{run}”", "runs/", body, PermissionDenied, NotFound)
        return run

    def runs(self, version: str | None = None, asset_id: str | int | None = None) -> list[RunRecord]:
        """Return the runs, oldest first. Each has its `name`, `url`, `versions`, `label_sources` and `loaders`.

        With a filter, the list also has matching runs of your other projects, and each run's `project` tells.

        Args:
            version: Only the runs that streamed this version, such as `"train@v3"`.
            asset_id: Only the runs with a loader whose version and filter hold this asset.
        """
        wait_for_records(self._transport)
        filters = {"version": version, "asset_id": asset_id}
        return list(
            self._transport.pages("runs/", **{key: str(each) for key, each in filters.items() if each is not None})
        )

    def set_loader_purpose(self, run_id: int, loader_id: int, purpose: str) -> None:
        """Say afterwards whether a run's model learnt from one of its loaders.

        Args:
            run_id: The `id` of one of `runs()`.
            loader_id: The `id` of one of its `loaders`.
            purpose: `"training"`, or `"validation"`, whose assets do not count as training data.
        """
        self._transport.call("PATCH", f"runs/{int(run_id)}/loaders/{int(loader_id)}/", {"purpose": purpose})

    def delete_run(self, run: Run | str) -> None:
        """Delete a run and the record of its data for good. Its predictions and the versions that it used stay.

        Args:
            run: The run, or its name.
        """
        wait_for_records(self._transport)
        self._transport.call("POST", "delete-run/", {"name": get_run_name(run)}, repeatable=False)

    def predict(
        self,
        model: str | os.PathLike[str],
        query: str = "",
        label_source: str | None = None,
        min_confidence: float | None = None,
        run: Run | str | None = None,
    ) -> Report:
        """Have the workers run a Hugging Face detector or classifier on the matching images, as one change.

        Args:
            model: A model's name on the Hugging Face hub, or its folder on the workers. Its first use needs an
                administrator.
            query: A query that picks the images.
            label_source: A source of the kind `"predictions"`, or a new name. By default it is the last part of
                the model's name.
            min_confidence: Less confident predictions are left out. The default is 0.05 for a detector, 0.5 for a
                multi-label classifier, and 0 for any other classifier, of which only the best class is written.
            run: The run that trained the model, or its name.
        """
        request = {
            "model": os.fspath(model),
            "query": query,
            "label_source": label_source,
            "min_confidence": min_confidence,
            "run": get_run_name(run),
        }
        report = run_job_for_report(self._transport, "predict/", request)
        warn_about_problems(report.problems, stacklevel=3)
        return report
