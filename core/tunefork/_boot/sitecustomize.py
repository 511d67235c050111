"""Python runs this as it starts, in every process below `tunefork run`."""

import atexit
import importlib.machinery
import importlib.util
import json
import os
import sys


def _take_over() -> None:
    try:
        from tunefork._online.takeover import take_over

        take_over()
    except Exception as error:  # This Python may be another than the one that has tunefork.
        if type(error).__name__ == "BadBundle":  # Going on would compile, which the bundle was named to prevent.
            raise
        print(f"tunefork cannot take over in {sys.executable}: {type(error).__name__}: {error}", file=sys.stderr)


def _profile() -> None:
    try:
        from tunefork._online.profiling.recording import record_process

        record_process()
    except Exception as error:
        print(f"tunefork cannot profile in {sys.executable}: {type(error).__name__}: {error}", file=sys.stderr)


def _start() -> None:
    """Arrange the takeover and the summary, leave `sys.path` as the user had it, and run their `sitecustomize`."""
    session = json.loads(os.environ.get("TUNEFORK_RUN") or "{}")
    for host in session.get("hosts", ()):
        importlib.import_module("_tunefork_imports").after_import(host, _take_over)
    if "profile" in session:
        importlib.import_module("_tunefork_imports").after_import("torch", _profile)
    if session.get("command_pid") == os.getpid():
        # The first to be registered is the last to run.
        atexit.register(importlib.import_module("_tunefork_exit").await_summary, session)
    sys.path[:] = [entry for entry in sys.path if not os.path.isfile(os.path.join(entry, "_tunefork_imports.py"))]
    # This file hides any other of its name, which must still run.
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if __name__ == "sitecustomize":
    _start()
