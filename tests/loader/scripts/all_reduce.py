"""Each step all-reduces, so ranks with unequal steps would hang here as they would in training."""

import datetime
import warnings

import torch
import torch.distributed as distributed
from setting import OPTIONS, numbers, report, streamable_set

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


# Before the process group exists, as trainers do.
loaders = [streamable_set(case["set"]).pytorch_dataloader(**case["loader"]) for case in OPTIONS["cases"]]
distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
results = [run(loader, case) for loader, case in zip(loaders, OPTIONS["cases"], strict=True)]
if OPTIONS.get("then_disagree"):
    drifting = streamable_set(2).pytorch_dataloader(20, shuffle=True)
    run(drifting, {"stop_after": 1})
    if distributed.get_rank() == 0:
        next(iter(drifting))
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        run(drifting, {})
    results.append([str(warning.message) for warning in warned])
    try:
        results.append(len(list(streamable_set(distributed.get_rank() % 2).pytorch_dataloader())))
    except SceneBoxError as error:
        results.append(str(error))
report(results, distributed.get_rank())
distributed.barrier()
distributed.destroy_process_group()
