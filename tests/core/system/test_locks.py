import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tunefork._system.locks import is_claimed, locked

HOLD = "import fcntl, sys; fcntl.lockf(file := open(sys.argv[1], 'w'), fcntl.LOCK_EX); print(flush=True); input()"


def test_a_lock_counts_as_claimed_only_for_the_other_threads_of_its_process(tmp_path):
    path = tmp_path / "lock"
    with locked(path), ThreadPoolExecutor() as threads:
        assert (is_claimed(path), threads.submit(is_claimed, path).result()) == (False, True)
    with subprocess.Popen([sys.executable, "-c", HOLD, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert not is_claimed(path)
        holder.communicate(b"\n")
