"""The kit needs no first-party provider, and no array library until there are arrays."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from tunefork_providers.cpu import hardware


def run(folder, script):
    """Run a script in a new process, which finds `folder` ahead of all that is installed."""
    (folder / "script.py").write_text(textwrap.dedent(script))
    path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, str(folder / "script.py")]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_importing_the_kit_and_the_timers_loads_neither_torch_nor_numpy(tmp_path):
    run(tmp_path, "import sys, tunefork.kit, tunefork_timers; assert not {'torch', 'numpy'} & {*sys.modules}")


def test_a_host_bench_judges_plain_values_without_torch_or_numpy(tmp_path):
    script = """
        import sys
        import tunefork
        from tunefork import kit

        class Board(kit.HostBench):
            def run(self, program, args, kwargs):
                return program(*args, **kwargs), 1.0

        class Boards(kit.BenchProvider):
            def find_device(self, place):
                return tunefork.Device("board")

            def open(self, problem, feed):
                return Board(problem)

        def total(values, error):
            return sum(values) + error

        for reference in (None, sum):
            args, space = ([1.0, 2.0],), {"error": [0.0, 1e-7, 1.0]}
            result = tunefork.tune(total, args, space=space, reference=reference, provider=Boards(), store=False)
            assert [trial.status for trial in result.trials] == ["ok", "ok", "wrong"]
        assert not {"torch", "numpy"} & {*sys.modules}
    """
    run(tmp_path, script)


def test_a_vendor_gets_copies_checks_and_isolation_with_no_first_party_provider(tmp_path):
    # The first hides the installed package, in workers too. The second is the vendor's, written against `kit`.
    (tmp_path / "tunefork_providers.py").write_text("raise ModuleNotFoundError('tunefork_providers is absent')")
    (tmp_path / "vendor.py").write_text(Path(hardware.__file__).read_text())
    script = """
        import os
        import sys
        import attrs
        import torch
        import tunefork
        from tunefork import kit

        @attrs.frozen
        class Vendor(kit.HardwareProvider):
            hardware: str = "vendor:CpuHardware"

            def find_device(self, place):
                return tunefork.Device("cpu", "a vendor's")

        def double(x, how):
            if how == "crash":
                os.abort()
            x.mul_(3 if how == "wrong" else 2)

        x = torch.ones(64)
        space = {"how": ["plain", "crash", "wrong", "again"]}
        result = tunefork.tune(double, (x,), space=space, provider=Vendor(), store=False)
        assert [trial.status for trial in result.trials] == ["ok", "crash", "wrong", "ok"], result.trials
        assert result.checked == "vote" and x.equal(torch.ones(64))
        assert "tunefork_providers" not in sys.modules
    """
    run(tmp_path, script)
