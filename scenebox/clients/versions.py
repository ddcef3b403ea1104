"""The client's calls that compare versions and check their originals."""

from dataclasses import dataclass, field

from scenebox import display
from scenebox.clients.jobs import fetch_report, post_until_ready, run_job
from scenebox.clients.sets import fetch_member_ids
from scenebox.clients.transport import Transport


@dataclass(frozen=True, repr=False)
class VersionDiff:
    """Lists the ids of the assets that differ between two versions. Its `repr` gives only their counts.

    Attributes:
        added: These assets are only in the new version.
        removed: These assets are only in the old version.
        relabelled: These assets have other annotations.
        metadata_changed: These assets have other metadata.
        media_changed: These assets have another original file.
        classes: For each label whose count has changed, this has the numbers of annotations before and after.
    """

    added: list[str]
    removed: list[str]
    relabelled: list[str]
    metadata_changed: list[str]
    media_changed: list[str]
    classes: dict[str, tuple[int, int]]

    def __repr__(self) -> str:
        return f"<Diff: {_describe_counts(self, exclude='classes')}>"

    def _repr_html_(self) -> str:
        rows = ((label, *counts) for label, counts in self.classes.items())
        classes = display.table(("Class", "Before", "After"), rows, len(self.classes))
        return display.card("Assets that differ", _tabulate_counts(self, exclude="classes"), classes)


@dataclass(frozen=True, repr=False)
class Verification:
    """Lists the ids of the assets whose originals are no longer those of a version. Its `repr` gives only counts.

    Attributes:
        overwritten: These assets' files have other bytes now.
        removed: These assets' files are gone, or can no longer be read.
        lost: These are the overwritten and removed assets of which the bucket has kept no object version.
        problems: This has a `{"path", "reason"}` dict for each file at fault.
        only_packed: These are the lost assets of which a media shard has the last copy, so that they still stream.
        damaged: These assets' copies in media shards are damaged. `force_recreate=True` packs them again.
    """

    overwritten: list[str]
    removed: list[str]
    lost: list[str]
    problems: list[dict[str, str]]
    only_packed: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Return whether every original of the version can still be had, and no packed copy is damaged."""
        return not self.lost and not self.damaged

    def __repr__(self) -> str:
        return f"<Verification: {_describe_counts(self, exclude='problems')}>"

    def _repr_html_(self) -> str:
        title = "Every original can still be had" if self.ok else "Some originals are lost or damaged"
        return display.card(title, _tabulate_counts(self, exclude="problems"), display.list_problems(self.problems))


class VersionCalls:
    """The methods of `SceneEngineClient` that look back at versions, which are named like `"train@v3"`."""

    _transport: Transport

    def diff_versions(self, old: str, new: str) -> VersionDiff:
        """Compare two versions, which may be of different sets.

        Args:
            old: The version to compare with, such as `"train@v2"`.
            new: The version whose differences are listed.
        """
        response = post_until_ready(self._transport, "diffs/", {"old": old, "new": new})
        classes = {change["label"]: (change["old"], change["new"]) for change in response["classes"]}
        return VersionDiff(**response["ids"], classes=classes)

    def verify(self, version: str) -> Verification:
        """Read every original of the version, and list those that have been overwritten or removed since.

        Args:
            version: The version, such as `"train@v3"`.
        """
        job = run_job(self._transport, "verifications/", {"version": version})
        findings = job["result"]["findings"] | job["result"]["packed"]
        ids = {name: fetch_member_ids(self._transport, finding["set"]) for name, finding in findings.items()}
        return Verification(**ids, problems=fetch_report(self._transport, job).problems)


def _describe_counts(result: VersionDiff | Verification, exclude: str) -> str:
    return ", ".join(f"{len(ids):,} {name}" for name, ids in vars(result).items() if name != exclude)


def _tabulate_counts(result: VersionDiff | Verification, exclude: str) -> display.Markup:
    counts = {name.replace("_", " ").capitalize(): len(ids) for name, ids in vars(result).items() if name != exclude}
    return display.facts(counts)
