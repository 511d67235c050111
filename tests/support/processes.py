"""Finding the processes that a run leaves behind."""

import os
import time
import uuid

import psutil


def marked_environment():
    """An environment whose processes, and all their descendants, `survivors` can find."""
    return {**os.environ, "TEST_MARK": uuid.uuid4().hex}


def marked(environment):
    found = []
    for process in psutil.process_iter():
        try:
            if process.environ().get("TEST_MARK") == environment["TEST_MARK"]:
                found.append(process)
        except psutil.Error:
            continue
    return found


def wait_until(condition, patience_s=60):
    """The patience is far more than is needed, and only keeps a failing test from hanging."""
    deadline = time.monotonic() + patience_s
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return met


def survivors(environment):
    wait_until(lambda: not marked(environment), 20)
    return [process.cmdline() for process in marked(environment)]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
