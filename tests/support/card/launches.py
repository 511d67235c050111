"""Runs tests in a child process that has the scripted libcuda, and reads the launches that it logs.

The library is found when a process starts, so pytest's own process cannot load it. One child serves a whole test file.
"""

import concurrent.futures
import contextlib
import functools
import importlib.util
import inspect
import multiprocessing
import os
import sys
import traceback
from pathlib import Path

import pytest

from support.card.scripted_card import use_scripted_driver


@contextlib.contextmanager
def scripted_child(log):
    """The child, as an executor. The fixture `library` must be in force."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DRIVER_LOG", str(log))
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            yield child


def in_child(test):
    """Makes a test run in the fixture `child`. It may have parameters that can be pickled, but no fixtures."""

    @functools.wraps(test)
    def run(child, **parameters):
        failure = child.submit(_run_here, inspect.getfile(test), test.__name__, parameters).result()
        if failure is not None:
            pytest.fail(failure, pytrace=False)

    fixture = inspect.Parameter("child", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = inspect.Signature([fixture, *inspect.signature(test).parameters.values()])
    return run


def _run_here(path, name, parameters):
    """The traceback, if the test fails. Its file is loaded anew, so that no two tests share a kernel or a driver."""
    use_scripted_driver()
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    try:
        getattr(module, name).__wrapped__(**parameters)
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    return None


def logged(launch):
    """What `launch` returns, and the calls that it makes to the driver."""
    log = Path(os.environ["DRIVER_LOG"])
    log.write_text("")
    return launch(), log.read_text()
