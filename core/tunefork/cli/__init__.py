"""The `tunefork` command. Its flags are public; its modules are not.

Read `_main.py` first: it gathers the commands, and turns errors into a line and an exit code. Each command has the
module of its name, which reads flags, calls a room below and prints. `_options.py` has the flags that they share.
`_sweep.py` prints for `tune`, `_summary.py` for `run`, and `_stdout.py` keeps `--json` clean. `optimize` is in
`_profile.py`, and `_child.py` runs the user's command for those two and `bundle`.

Only commands that need private names are here. The others come from plugins, by the hook `tunefork_commands`.
"""

from ._main import main

__all__ = ["main"]
