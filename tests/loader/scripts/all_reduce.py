"""Runs the test's cases with an all-reduce at each step, so that ranks with unequal steps hang as in training."""

import datetime
import warnings

import torch
import torch.distributed as distributed
from harness import OPTIONS, numbers, open_set, report

from scenebox import SceneBoxError


def run(loader, case):
    if case.get("state"):
        loader.load_state_dict(case["state"])
    batches = []
    for batch in loader:
        distributed.all_reduce(torch.ones(1))
        batches.append(numbers(batch))
        if len(batches) == case.get("stop_after"):
            break
    return {"batches": batches, "len": len(loader), "state": loader.state_dict()}


# The loaders are made before the process group exists, as trainers make them.
loaders = [open_set(case["set"]).pytorch_dataloader(**case["loader"]) for case in OPTIONS["cases"]]
distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
results = [run(loader, case) for loader, case in zip(loaders, OPTIONS["cases"], strict=True)]
if OPTIONS.get("then_disagree"):
    drifting = open_set(2).pytorch_dataloader(20, shuffle=True)
    run(drifting, {"stop_after": 1})
    if distributed.get_rank() == 0:  # Its peek at a batch puts it one epoch ahead of the others.
        next(iter(drifting))
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        run(drifting, {})
    results.append([str(warning.message) for warning in warned])
    try:  # Here, even and odd ranks stream different versions.
        results.append(len(list(open_set(distributed.get_rank() % 2).pytorch_dataloader())))
    except SceneBoxError as error:
        results.append(str(error))
report(results, distributed.get_rank())
distributed.barrier()
distributed.destroy_process_group()
