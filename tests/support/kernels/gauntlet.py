"""What the CPU and GPU gauntlets share. A table of faults maps each to its status and a part of its error."""

import torch

import tunefork

GOOD = [{"BLOCK": block, "FAULT": "none"} for block in (128, 256, 1024)]
WRONG_ANSWERS = {
    **dict.fromkeys(["wrong", "one_wrong_element", "nan", "skips_the_tail", "writes_nothing"], ("wrong", "Y")),
    "past_the_end": ("wrong", "past the end of Y"),
    "before_the_start": ("wrong", "before the start of Y"),
    "corrupts_its_input": ("wrong", "X"),
}


def run_gauntlet(fn, faults, args, **settings):
    """Tunes among the faulty configs, which come first, and the good ones."""
    tensors = [arg for arg in args if torch.is_tensor(arg)]
    before = [tensor.clone() for tensor in tensors]
    # Triton compiles device asserts only in debug mode.
    bad = [{"BLOCK": 512, "FAULT": fault, **({"debug": True} if fault == "device_assert" else {})} for fault in faults]
    result = tunefork.tune(fn, args, space=[*bad, *GOOD], **settings)
    assert all(map(torch.equal, tensors, before))
    assert [trial.error or trial.status for trial in result.trials[len(bad) :]] == ["ok"] * len(GOOD)
    assert result.best.config["FAULT"] == result.baseline.config["FAULT"] == "none"
    missed = [
        (trial.config["FAULT"], trial.status, trial.error)
        for trial, (status, cause) in zip(result.trials, faults.values(), strict=False)
        if trial.status != status or cause not in trial.error
    ]
    assert not missed, missed
    return result
