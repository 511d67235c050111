import os
import signal
import time
from collections import Counter
from pathlib import Path

import attrs
import pytest
import ray
from ray_doubles import AsC, Card, Watcher
from tunefork_ray import Ray

import tunefork
from tunefork.testing import ProviderContract


class TestContract(ProviderContract):
    @pytest.fixture
    def provider(self, cluster):
        return "ray:inner=cpu"


def on_cards(fn, space, inner=None, options=None, **settings):
    provider = Ray(inner=inner or Card(), **{"resource": "card", **(options or {})})
    return tunefork.tune(fn, space=space, provider=provider, strategy="exhaustive", **settings)


def meeting(folder):
    """A call that holds up a node until both are at work. The first config goes through, to be the baseline."""

    def meet(x):
        if x:
            (folder / os.environ["NODE"]).touch()
            while not ((folder / "head").exists() and (folder / "other").exists()):
                time.sleep(0.01)

    return meet


def test_devices_are_compared_through_their_baselines_and_finalists_meet_on_one(cluster, tmp_path):
    meet = meeting(tmp_path)

    def fn(x):
        meet(x)
        time.sleep(0.01)
        return 0, (100 - x) * (3 if os.environ["NODE"] == "other" else 1)

    result = on_cards(fn, {"x": range(40)})
    baselines = {run.device: run.time_us for run in result.baseline_runs}
    assert sorted(baselines.values()) == [100, 300]
    assert {trial.device for trial in result.trials} == {*baselines}
    assert [trial.time_us / baselines[trial.device] for trial in result.trials] == [(100 - x) / 100 for x in range(40)]
    assert [trial.config["x"] for trial in result.ranked[:4]] == [39, 38, 37, 36]
    assert [trial.final_rank for trial in result.ranked[:4]] == [1, 2, 3, 4]
    assert len({trial.device for trial in (result.baseline, *result.trials[-8:])}) == 1
    assert ray.is_initialized()


def test_wrong_configs_that_have_a_device_to_themselves_do_not_win(cluster, tmp_path):
    meet = meeting(tmp_path)

    def fn(x):
        # Whichever configs reach the node "other" first are the wrong ones. That node then stalls until the end.
        if x and os.environ["NODE"] == "other" and not (tmp_path / f"seen{x}").exists():
            if len([*tmp_path.glob("wrong*")]) < 3:
                (tmp_path / f"wrong{x}").touch()
            while len([*tmp_path.glob("wrong*")]) == 3 and len([*tmp_path.glob("seen*")]) < 16:
                time.sleep(0.01)
        meet(x)
        while x and os.environ["NODE"] == "head" and len([*tmp_path.glob("wrong*")]) < 3:
            time.sleep(0.01)
        (tmp_path / f"seen{x}").touch()
        return ("wrong", 1) if (tmp_path / f"wrong{x}").exists() else ("right", 100 - x)

    seen = []
    result = on_cards(fn, {"x": range(20)}, handlers=[Watcher(seen.append)])
    wrong = {int(path.name.removeprefix("wrong")) for path in tmp_path.glob("wrong*")}
    assert len(wrong) == 3
    assert {trial.config["x"] for trial in seen if trial.time_us == 1} == wrong
    assert {trial.config["x"] for trial in result.trials if trial.status != "ok"} == wrong
    assert (result.best.config["x"], result.checked) == (max({*range(20)} - wrong), "vote")


def test_another_model_is_left_out_and_a_budget_ends_the_search(cluster):
    looked = cluster.folder / "other/old"

    def fn(x):
        while not (looked.exists() and ray.available_resources().get("card")):
            time.sleep(0.05)
        return 0, 100 if os.environ["NODE"] == "head" else 1

    class Newest(Ray):
        def find_device(self, place):
            return tunefork.Device("card", "New")

    provider = Newest(inner=Card(mixed=True), resource="card")
    result = tunefork.tune(fn, space={"x": range(10_000)}, provider=provider, strategy="exhaustive", budget=0.01)
    assert result.stopped == "budget"
    assert {trial.time_us for trial in result.trials} == {100}
    assert [note for note in result.notes if note.startswith("left out 1 device") and note.endswith("it is Old")]


def test_a_config_that_kills_its_actor_is_blamed_and_its_neighbours_are_not(cluster, tmp_path):
    def fn(x):
        if x == 1:
            (tmp_path / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 0, 100 - x

    result = on_cards(fn, {"x": range(6)}, options={"retries": 1})
    assert [trial.status for trial in result.trials] == ["ok", "crash", "ok", "ok", "ok", "ok"]
    assert "lost 2 times" in result.trials[1].error
    assert len([*tmp_path.glob("[0-9]*")]) == 2


def test_ctrl_c_frees_the_cluster_while_a_config_hangs(cluster):
    def interrupt(trial):
        raise KeyboardInterrupt

    with pytest.raises(tunefork.Interrupted) as caught:
        on_cards(lambda x: (time.sleep(600 * x), 5), {"x": range(4)}, handlers=[Watcher(interrupt)])
    assert [trial.status for trial in caught.value.result.trials] == ["ok"]
    assert cluster.is_idle()


def test_a_recording_is_replayed_on_nodes_that_lack_its_file(cluster, tmp_path):
    (path := tmp_path / "space.csv").write_text("x,status,time_us\n1,ok,2\n2,ok,1\n")

    class Remove(tunefork.Handler):
        def start(self, run):
            path.unlink()

    result = tunefork.tune(str(path), provider="ray:inner=replay", strategy="exhaustive", handlers=[Remove()])
    assert (result.best.config, result.best.final_rank, result.speedup) == ({"x": 2}, 1, 2)


def test_a_cluster_without_the_device_is_refused_at_once(cluster):
    with pytest.raises(tunefork.UsageError, match="the Ray cluster has no TPU"):
        tunefork.tune(lambda x: x, space={"x": [1]}, provider="ray:resource=TPU")
    with pytest.raises(tunefork.UsageError, match="no TPU that the inner provider supports"):
        tunefork.tune(lambda x: x, space={"x": [1]}, provider="ray:inner=cuda,resource=TPU")


def test_a_cluster_that_stays_busy_ends_the_wait(cluster):
    group = ray.util.placement_group([{"GPU": 1}])
    assert group.wait(10)
    try:
        with pytest.raises(tunefork.TuneforkError, match=r"no GPU of the Ray cluster was free and ready for 0\.3 s"):
            tunefork.tune(lambda x: x, space={"x": [1]}, provider="ray:resource=GPU,wait_s=0.3")
    finally:
        ray.util.remove_placement_group(group)


def test_another_address_does_not_take_over_the_users_ray(cluster):
    with pytest.raises(tunefork.UsageError, match="this process is connected to the Ray at"):
        tunefork.tune(lambda x: x, space={"x": [1]}, provider="ray:address=127.0.0.1:1")
    assert ray.is_initialized()


@attrs.frozen
class Fragile(Card):
    """Compiling x=1 kills the process that does it."""

    def precompiler(self, problem):
        return lambda config: lambda: os._exit(1) if config["x"] == 1 else None


def test_a_config_that_kills_its_compiler_is_blamed(cluster):
    result = on_cards(lambda x: (0, 9 - x), {"x": range(4)}, Fragile(), {"retries": 1})
    assert [trial.status for trial in result.trials] == ["ok", "crash", "ok", "ok"]
    assert "compiled it was lost 2 times" in result.trials[1].error


def test_binaries_are_compiled_on_one_node_and_run_on_another(cluster):
    source = "#if STEP == 2\n#error two is unlucky\n#endif\nint step = STEP; char *kernel(void) { return NODE; }"
    inner = '"isolated:hardware=tunefork_providers.cpu.hardware:CpuHardware,workers=1"'
    provider = AsC(tunefork.lookup(tunefork.Provider, f"ray:inner={inner},resource=GPU"), source)
    result = tunefork.tune(lambda step: None, space={"step": [1, 2, 3]}, provider=provider, strategy="exhaustive")
    assert [trial.status for trial in result.trials] == ["ok", "compile_error", "ok"]
    assert "two is unlucky" in result.trials[1].error
    assert [trial.metrics for trial in result.ranked] == [{"compiled on head, run on other": 1}] * 2
    for node in ("head", "other"):
        assert {path.name for path in (cluster.folder / node).glob("*.so")} == {"step1.so", "step3.so"}


@attrs.frozen
class Hopper(tunefork.Provider):
    """An H100 that only the node with the GPU has. It counts the binaries in its cache, and runs nothing."""

    def find_device(self, place):
        device = tunefork.Device("cuda", "H100", vendor="nvidia", arch="sm_90", warp_size=32, shared_bytes=232448)
        return device if os.environ.get("NODE") == "other" else None

    def place_for(self, device):
        return "cpu"

    def precompiler(self, problem):
        return tunefork.lookup(tunefork.Provider, "cuda").precompiler(problem)

    def run(self, problem, feed):
        cache = Path(os.environ["TRITON_CACHE_DIR"])
        for config in feed:
            before = len([*cache.rglob("*.cubin")])
            self.precompiler(problem)({**config, **feed.derived(config)})()
            metrics = {"before": before, "after": len([*cache.rglob("*.cubin")])}
            yield tunefork.Trial(config, "ok", 1, metrics={**metrics, "gpu": int(os.environ["CUDA_VISIBLE_DEVICES"])})


def test_a_caller_without_a_gpu_tunes_a_triton_kernel_whose_binary_arrives_ready(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    config = {"BM": 16, "BN": 32, "BK": 32, "GROUP_M": 1, "num_warps": 2, "num_stages": 2}
    settings = {"shape": "M=64,N=64,K=64", "space": [config], "default": config, "provider": Ray(Hopper())}
    result = tunefork.tune("matmul", **settings)
    assert (result.device.name, result.best.device.rpartition("/")[2]) == ("H100", "cuda:0")
    assert result.best.metrics == {"before": 1, "after": 1, "gpu": 0}
    assert len([*(cluster.folder / "head").rglob("*.cubin")]) == len([*tmp_path.rglob("*.cubin")]) == 1


def test_a_node_killed_midway_loses_no_trial_and_counts_none_twice(cluster, tmp_path):
    stuck, seen = tmp_path / "stuck", []

    def fn(x):
        # The head holds back until the other node hangs in its fourth config.
        if os.environ["NODE"] == "other":
            (tmp_path / f"other{x}").touch()
            if len([*tmp_path.glob("other*")]) == 4:
                stuck.write_text(str(x))
                time.sleep(600)
        while x and os.environ["NODE"] == "head" and not stuck.exists():
            time.sleep(0.01)
        time.sleep(0.0001 if x == 20 else 0.003)
        return 42

    def watch(trial):
        seen.append(trial)
        if cluster.other is not None and stuck.exists():
            cluster.kill_other()

    settings = {"strategy": "exhaustive", "max_trials": 24, "handlers": [Watcher(watch)]}
    result = tunefork.tune(fn, space={"x": range(100)}, provider="ray:inner=cpu", **settings)
    assert cluster.other is None
    assert [(trial.config["x"], trial.status) for trial in result.trials] == [(x, "ok") for x in range(24)]
    assert (result.best.config, result.checked, result.stopped) == ({"x": 20}, "vote", "max_trials")
    lost = next(note for note in result.notes if note.startswith("lost ")).split()[1]
    # What the lost node delivered was kept, and what it owed was measured by the survivor alone.
    first_devices = {trial.config["x"]: trial.device for trial in reversed(seen)}
    assert Counter(first_devices.values())[lost] >= 2
    assert first_devices[int(stuck.read_text())] == result.best.device != lost
    assert not [trial for trial in seen if trial.device == lost != first_devices[trial.config["x"]]]


def test_a_spent_budget_does_not_let_a_wrong_first_config_win(cluster):
    result = on_cards(lambda x: ("right", 10) if x else ("wrong", 1), {"x": range(100)}, budget=1e-6)
    assert (result.trials[0].status, result.checked, result.stopped) == ("wrong", "vote", "budget")
    assert len(result.trials) <= 5
