"""Python runs this as it starts, in every process below `tunefork run`."""

import importlib.machinery
import importlib.util
import json
import os
import sys


def _take_over() -> None:
    try:
        from tunefork._autotune import take_over

        take_over()
    except Exception as error:  # This Python may be another than the one that has tunefork.
        print(f"tunefork cannot take over in {sys.executable}: {type(error).__name__}: {error}", file=sys.stderr)


def _start() -> None:
    for host in json.loads(os.environ.get("TUNEFORK_RUN") or "{}").get("hosts", ()):
        importlib.import_module("_tunefork_imports").after_import(host, _take_over)
    # This file hides any other of its name, which must still run.
    rest = [entry for entry in sys.path if not os.path.isfile(os.path.join(entry, "_tunefork_imports.py"))]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", rest)) and spec.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if __name__ == "sitecustomize":
    _start()
