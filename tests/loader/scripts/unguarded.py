"""Streams with workers, but not under `if __name__ == "__main__"`, as a script that was written for fork may."""

from harness import OPTIONS, open_set, report

from scenebox import LoaderError

batches = len(list(open_set().batches(4, num_workers=2, multiprocessing_context=OPTIONS["context"])))
try:
    report([batches, len(list(open_set().batches(4, num_workers=1, collate_fn=len)))])
except LoaderError as error:
    report([batches, str(error)])
