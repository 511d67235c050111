"""One function with every fault that a candidate can have. `fault` picks one, and "none" computes y = 2 x + 1."""

import collections
import ctypes
import os
import signal
import sys

import torch

calls = collections.Counter()


def faulty(x, y, block, fault):
    calls[fault] += 1
    if fault == "raises":
        raise ValueError("this tile is not supported")
    if fault == "out_of_memory":
        torch.empty(1 << 60, dtype=torch.uint8)
    if fault == "illegal_access" or (fault == "crashes_only_when_timed" and calls[fault] == 3):
        ctypes.memset(8, 0, 8)
    if fault == "aborts":
        print("assertion failed: the index is out of range", file=sys.stderr)
        os.abort()
    if fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "exits":
        sys.exit(3)
    while fault == "endless":
        pass
    end = {"skips_the_tail": len(x) - 5, "writes_nothing": 0}.get(fault, len(x))
    for start in range(0, end, block):
        part = slice(start, min(start + block, end))
        y[part] = 2 * x[part] + 1
    if fault == "wrong":
        y += 0.01
    if fault == "one_wrong_element":
        y[-2] += 1
    if fault == "nan":
        y[7] = torch.nan
    if fault == "race" or (fault == "right_only_once" and calls[fault] > 1):
        y[0] += calls[fault]
    if fault == "past_the_end":
        ctypes.memset(y.data_ptr() + y.nbytes, 0, 4)
    if fault == "before_the_start":
        ctypes.memset(y.data_ptr() - 4, 0, 4)
    if fault == "corrupts_its_input":
        x.copy_(y)
    if fault == "none":
        sum(range(3000))  # The faulty ones must be the fast ones.


def reference(x, y):
    y.copy_(2 * x + 1)
