import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster
from tunefork_ray._session import keeping_to_this_host

# Ray's usual health checks take 20 s to give a node up.
_QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 200,
    "health_check_failure_threshold": 3,
}


class TwoNodes:
    """A real cluster on loopback. Each node has its own caches. Its GPU and its cards are only numbers to Ray."""

    def __init__(self, folder):
        self.folder, self.cluster = folder, Cluster()
        self._add("head", num_cpus=2, resources={"card": 1}, include_dashboard=False, _system_config=_QUICK_TO_NOTICE)
        self.other = None

    def mend(self):
        if self.other is None:
            self.other = self._add("other", num_cpus=1, num_gpus=1, resources={"card": 1})
        if not ray.is_initialized():
            ray.init(self.cluster.address, log_to_driver=False)

    def kill_other(self):
        self.cluster.remove_node(self.other, allow_graceful=False)
        self.other = None

    def is_idle(self):
        """Whether all that a run held is free again, or soon is."""
        for _ in range(200):
            free, total = ray.available_resources(), ray.cluster_resources()
            if all(free.get(name) == total.get(name) for name in ("CPU", "GPU", "card")):
                return True
            time.sleep(0.05)
        return False

    def _add(self, name, **options):
        (cache := self.folder / name).mkdir(exist_ok=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NODE", name)
            patch.setenv("NODE_CACHE", str(cache))
            patch.setenv("TRITON_CACHE_DIR", str(cache / "triton"))
            patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
            return self.cluster.add_node(**options)


@pytest.fixture(scope="session")
def ray_folder():
    folder = Path(tempfile.mkdtemp(prefix="ray"))  # pytest's own folders are too long for a socket's path.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", str(folder))
        patch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
        yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def two_nodes(ray_folder):
    with keeping_to_this_host():
        nodes = TwoNodes(ray_folder)
        yield nodes
        ray.shutdown()
        nodes.cluster.shutdown()


@pytest.fixture
def cluster(two_nodes):
    two_nodes.mend()
    yield two_nodes
    assert two_nodes.is_idle()
