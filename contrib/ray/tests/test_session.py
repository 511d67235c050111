"""Runs in a process that has no Ray yet."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from tunefork_ray import Ray

import tunefork

_AFTERWARDS = """
import signal, ray, psutil  # Ray brings psutil.
assert not ray.is_initialized() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
assert not psutil.wait_procs(psutil.Process().children(recursive=True), 10)[1]
"""


def run(script, tmp_path, **variables):
    (path := tmp_path / "script.py").write_text(script + _AFTERWARDS)
    done = subprocess.run([sys.executable, path], env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_example_starts_a_local_ray_and_leaves_nothing_behind(tmp_path, ray_folder, monkeypatch):
    example = re.search(r"```python\n(.*?)```", Path(__file__).parents[1].joinpath("README.md").read_text(), re.DOTALL)
    # The shared cluster's fixture keeps Ray on loopback, and here the provider must do that itself.
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    assert re.fullmatch(r"ms=1 \S+/cpu:0\n", run(example[1], tmp_path, RAY_TMPDIR=str(ray_folder / "local")))
    logs = {path.name for path in ray_folder.glob("local/ray/session_latest/logs/*")}
    assert "raylet.out" in logs
    assert "dashboard.log" not in logs


def test_an_address_joins_a_cluster_and_leaves_it_running(cluster, tmp_path):
    script = f"""
import tunefork
from ray_doubles import Card
from tunefork_ray import Ray
provider = Ray(Card(), address={cluster.cluster.address!r}, resource="card")
print(tunefork.tune(lambda x: (0, x), space={{"x": [3, 2]}}, provider=provider).best.config)
"""
    path = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    assert run(script, tmp_path, PYTHONPATH=path) == "x=2\n"


def test_an_address_where_nothing_listens_is_diagnosed_and_refused(monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        provider = Ray(address=f"127.0.0.1:{unanswered.getsockname()[1]}")
        assert [diagnosis.status for diagnosis in provider.diagnose()] == ["ok", "error"]
        with pytest.raises(tunefork.UsageError, match=r"no Ray cluster answers at 127\.0\.0\.1"):
            tunefork.tune(lambda x: x, space={"x": [1]}, provider=provider)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("inner=nothing", "unknown provider 'nothing'"),
        ("inner=ray", "inner cannot be ray itself"),
        ("inner='cpu:speed=1'", "provider cpu has no option 'speed'"),
        ("retries=0", "retries"),
        ("address=head", "address must be host:port or auto"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(tunefork.UsageError, match=message):
        tunefork.tune(lambda x: x, space={"x": [1]}, provider=f"ray:{options}")


def test_ray_is_not_even_imported_unless_it_is_named():
    script = (
        "import sys, tunefork; provider = tunefork.installed(tunefork.Provider)['ray'];"
        "print(provider.find_device(None), provider.priority(tunefork.Device('cpu')), 'ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None None False\n"
