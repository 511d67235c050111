"""Runs the real command in a real process."""

import os
import subprocess
import sys


def tunefork(*arguments, path=None, **options):
    environment = {**os.environ, **({"PYTHONPATH": str(path)} if path else {})}
    command = [sys.executable, "-m", "tunefork", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, **options)


def write_plugin(folder, name, source, package=None):
    """What an installer would leave in site-packages."""
    package = package or name
    (folder / f"plugin_{package}.py").write_text(source)
    info = folder / f"{package}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[tunefork.v1]\n{name} = plugin_{package}\n")
