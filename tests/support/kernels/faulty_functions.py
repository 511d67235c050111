"""One function with every fault that a candidate can have. FAULT picks one, and "none" computes Y = 2 X + 1."""

import collections
import ctypes
import os
import signal
import sys

import torch

calls = collections.Counter()


def faulty(X, Y, BLOCK, FAULT):
    calls[FAULT] += 1
    if FAULT == "raises":
        raise ValueError("this tile is not supported")
    if FAULT == "out_of_memory":
        torch.empty(1 << 60, dtype=torch.uint8)
    if FAULT == "illegal_access" or (FAULT == "crashes_only_when_timed" and calls[FAULT] == 3):
        ctypes.memset(8, 0, 8)
    if FAULT == "aborts":
        print("assertion failed: the index is out of range", file=sys.stderr)
        os.abort()
    if FAULT == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if FAULT == "exits":
        sys.exit(3)
    while FAULT == "endless":
        pass
    end = {"skips_the_tail": len(X) - 5, "writes_nothing": 0}.get(FAULT, len(X))
    for start in range(0, end, BLOCK):
        part = slice(start, min(start + BLOCK, end))
        Y[part] = 2 * X[part] + 1
    if FAULT == "wrong":
        Y += 0.01
    if FAULT == "one_wrong_element":
        Y[-2] += 1
    if FAULT == "nan":
        Y[7] = torch.nan
    if FAULT == "race" or (FAULT == "right_only_once" and calls[FAULT] > 1):
        Y[0] += calls[FAULT]
    if FAULT == "past_the_end":
        ctypes.memset(Y.data_ptr() + Y.nbytes, 0, 4)
    if FAULT == "before_the_start":
        ctypes.memset(Y.data_ptr() - 4, 0, 4)
    if FAULT == "corrupts_its_input":
        X.copy_(Y)
    if FAULT == "none":
        sum(range(3000))  # The faulty ones must be the fast ones.


def reference(x, y):
    y.copy_(2 * x + 1)
