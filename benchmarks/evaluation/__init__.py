"""The evaluation benchmark. `workload` makes the data, and `fiftyone_peer` evaluates the same in FiftyOne."""
