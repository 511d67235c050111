import os
import subprocess
import sys
from pathlib import Path


def test_a_quick_launch_does_what_tritons_does_whatever_changes(library, tmp_path):
    script = Path(__file__).parents[2] / "support" / "launches.py"
    environment = {**os.environ, "DRIVER_LOG": str(tmp_path / "log")}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
