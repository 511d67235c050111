"""Processes that share one store. Their timings are random, so they agree on a winner only through it."""

import os
import random
import sys
import time

from support.scripted import Meter, tune


def search(key, cost):
    meter = Meter(cost)
    result = tune([{"x": x} for x in range(8)], fn=lambda key, x: None, args=(key,), provider=meter)
    return result.best.config["x"], bool(meter.measured)


def stored_winner(key):
    winner, tuned = search(key, lambda x: 1)
    return None if tuned else winner


def write(reports):
    report = os.open(reports, os.O_WRONLY | os.O_APPEND)
    print("ready", flush=True)
    while True:
        key = os.fstat(report).st_size // 100 + random.randrange(12)
        winner, tuned = search(key, lambda x: 1 + random.random())
        os.write(report, f"{key} {winner} {int(tuned)}\n".encode())


def hold():
    def forever(x):
        if fork := os.fork():
            print(fork, flush=True)
        time.sleep(600)

    search(0, forever)


def once():
    print("ready", flush=True)
    assert search(0, lambda x: 1 + x) == (0, True)


if __name__ == "__main__":
    {"write": write, "hold": hold, "once": once}[sys.argv[1]](*sys.argv[2:])
