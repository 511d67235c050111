"""The contract for subcommands of `tunefork`."""

from __future__ import annotations

import subprocess
import sys

_LIST_IMPORTS = (
    "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from tunefork.cli import main; main()"
)


class CommandContract:
    """The tests that every subcommand must pass.

    Give it a fixture `command`: the name of an installed subcommand.
    """

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([sys.executable, "-c", _LIST_IMPORTS, *arguments], capture_output=True, text=True)

    def test_its_help_explains_it_without_loading_torch(self, command: str) -> None:
        done = self._run(command, "--help")
        assert done.returncode == 0, done.stderr
        assert not done.stdout.split("\n\n")[1].startswith("Options:"), "give it a docstring"
        assert {"torch", "triton"}.isdisjoint(done.stdout.splitlines()[-1].split()), "import them inside functions"

    def test_a_wrong_flag_is_a_usage_error(self, command: str) -> None:
        done = self._run(command, "--no-such-flag")
        assert (done.returncode, "Traceback" in done.stderr) == (2, False)
