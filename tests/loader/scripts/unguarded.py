"""Streams with workers, but not under `if __name__ == "__main__"`, as a script that was written for fork may."""

from harness import open_set, report

from scenebox import LoaderError

try:
    report(len(list(open_set().batches(4, num_workers=2))))
except LoaderError as error:
    report(str(error))
