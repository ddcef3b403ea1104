"""Runs index jobs in the test's own process, and edits assets as a person would."""

from django.contrib.auth.models import User

from curation.accounts.access import Caller
from curation.assets.changes import AssetChange
from curation.assets.models import Asset
from curation.assets.services import describe_assets
from curation.assets.writes import write_assets
from curation.indexing.conflicts import describe_conflicts, get_open_conflicts
from curation.indexing.services import start_index
from curation.jobs import runner
from curation.jobs.scheduling import claim_chunk
from curation.storage import Folder


class Indexer:
    def __init__(self, project, source, monkeypatch):
        self.project, self.source, self.reads = project, source, []
        self.caller = Caller(User.objects.create(username="admin", is_superuser=True))
        fetch = Folder.fetch
        monkeypatch.setattr(
            Folder, "fetch", lambda folder, key, *rest: self.reads.append(key) or fetch(folder, key, *rest)
        )

    def __call__(self, folder="", **options):
        """Index the source or a folder of it, and return the keys of the files that were read."""
        self.reads.clear()
        self.job = start_index(self.project, self.caller, str(self.source / folder), **options)
        self.work()
        return sorted(self.reads)

    def work(self):
        while chunk := claim_chunk():
            runner.run_chunk(chunk)
        self.job.refresh_from_db()
        assert self.job.state == "succeeded", self.job.error
        self.problems = sorted(self.job.problems.values_list("path", "reason"))

    def counts(self, *names):
        return tuple(self.job.result.get(name, 0) for name in names)

    def get(self, key):
        return Asset.including_trash.get(uri=f"{self.source}/{key}")

    def asset(self, key):
        [found] = describe_assets([self.get(key).pk])
        return found["metadata"], [(a["label"], a["bbox"]) for a in found["annotations"]]

    def annotations(self, key):
        return describe_assets([self.get(key).pk])[0]["annotations"]

    def labels(self, key):
        return sorted(annotation["label"] for annotation in self.annotations(key))

    def fields(self, key):
        return {name: value for name, value in self.get(key).metadata.items() if name != "asset"}

    def edit(self, key, **change):
        write_assets(self.project, [AssetChange(f"{self.source}/{key}", **change)])

    def relabel(self, key, old, new):
        """Give the annotations of one class another, or delete them if `new` is None."""
        changed = [a | {"label": new} if a["label"] == old else a for a in self.annotations(key)]
        self.edit(key, labels={"ground_truth": [a for a in changed if a["label"]]})

    def conflicts(self):
        return describe_conflicts(list(get_open_conflicts(self.project).select_related("asset")))
