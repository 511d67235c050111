import copy
import gzip
import json
import math
from pathlib import Path

import pytest
import triton
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tunefork
from tunefork import UsageError
from tunefork_formats import reading
from tunefork_formats.detection import read_file
from tunefork_formats.found import Recording


def triton_config(block):
    return vars(triton.Config({"x": block}))


def t4_result(x, invalidity, time, **times):
    measurements = [{"name": "time", "value": time, "unit": "ms"}, {"name": "watts", "value": 7, "unit": "W"}]
    outcome = {"invalidity": invalidity, "correctness": int(invalidity == "correct")}
    return {"configuration": {"x": x}, "times": times, **outcome, "measurements": measurements}


CACHE = {
    "device_name": "NVIDIA A100",
    "kernel_name": "scan",
    "problem_size": [48, 64],
    "tune_params_keys": ["x"],
    "tune_params": {"x": [1, 2, 3, 4]},
    "objective": ["watts", "time"],
    "cache": {
        "1": {"x": 1, "time": 0.5, "times": [0.25, 0.75], "compile_time": 2000, "watts": 7},
        "2": {"x": 2, "time": "RuntimeFailedConfig"},
        "3": {"x": 3, "time": 0.25},
        "4": {"x": 4, "__error__": "CompilationFailedConfig"},
    },
}
T4 = {
    "schema_version": "1.0.0",
    "metadata": {"timeunit": "miliseconds"},
    "results": [
        t4_result(1, "correct", 0.5, runtimes=[0.25, 0.75], compilation=2000),
        t4_result(2, "runtime", "RuntimeFailedConfig"),
        t4_result(3, "correct", 0.25),
        t4_result(4, "compile", "CompilationFailedConfig"),
    ],
}
TIMINGS = [[triton_config(1), [0.5, 0.1, 0.6]], [triton_config(2), [math.inf] * 3], [triton_config(3), [0.25] * 3]]
HELION = {"block_sizes": [16, 32], "loop_orders": [[1, 0]], "range_flattens": [None], "pid_type": "flat"}
LAUNCH = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}
BEST = [{"x": 3}, {"x": 1}]
# By file name: its content, and the kernel, device and entries that it gives.
FILES = {
    "cache.json": (CACHE, ("scan", "NVIDIA A100", [({"size_x": 48, "size_y": 64}, BEST)])),
    "t4.json": (T4, (None, None, [({}, BEST)])),
    "scan.autotune.json": (
        {"key": [64, "torch.float16"], "configs_timings": TIMINGS},
        ("scan", None, [([64, "float16"], [{**config, **LAUNCH} for config in BEST])]),
    ),
    "E=8,N=64,device_name=X_1,block_shape=[128, 128]_down.json": (
        {"triton_version": "3.4.0", "4": {"BLOCK_SIZE_M": 16}},
        (None, "X_1", [({"E": 8, "N": 64, "block_shape": "[128, 128]", "down": True, "M": 4}, [{"BLOCK_SIZE_M": 16}])]),
    ),
    "scan.json": (
        {"kernel_name": "scan", "autotune_entries": {"a": {"autotune_key": [8], "config": triton_config(2)}}},
        ("scan", None, [([8], [{"x": 2, **LAUNCH}])]),
    ),
    "saved.json": (HELION, (None, None, [({}, [HELION])])),
    "0a.best_config": (
        {"config": json.dumps(HELION), "key": {"fields": {"hardware": "NVIDIA B200"}}},
        (None, "NVIDIA B200", [({}, [HELION])]),
    ),
    "silu/nvidia_h100.json": (
        [{"key": {"num_tokens": 4}, "config": HELION}],
        ("silu", "nvidia_h100", [({"num_tokens": 4}, [HELION])]),
    ),
    "silu/nvidia_h200.json": (
        {"hidden_size_2048_group_m_-1": HELION},
        ("silu", "nvidia_h200", [({"hidden_size": 2048, "group_m": -1}, [HELION])]),
    ),
}


def save(name, data=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps(FILES[name][0] if data is None else data))
    return Path(name)


@pytest.mark.parametrize("name", FILES)
def test_each_format_is_detected_and_read_however_it_was_saved(imported, name):
    path = save(name)
    text = path.read_text()
    for content in (text.encode(), text.encode("utf-16"), gzip.compress(text.encode("utf-8-sig"))):
        path.write_bytes(content)
        assert imported(path) == FILES[name][1]


@pytest.mark.parametrize("name", ["cache.json", "t4.json"])
def test_a_recorded_space_replays_in_microseconds(run, name):
    packed = Path(f"a,b='{name}.gz")
    packed.write_bytes(gzip.compress(save(name).read_bytes()))
    trials = tunefork.tune(str(packed), strategy="exhaustive").trials
    assert [(t.status, t.time_us) for t in trials] == [
        ("ok", 500),
        ("launch_error", None),
        ("ok", 250),
        ("compile_error", None),
    ]
    assert (trials[0].samples_us, trials[0].compile_s, trials[0].metrics) == ((250, 750), 2, {"watts": 7})
    scores = json.loads(run("compare", packed, "--strategy", "exhaustive", "--max-trials", 3, "--seeds", 1, "--json"))
    assert scores["scores"][str(packed)] == {"exhaustive": [0.5, 0.5, 1.0]}
    assert tunefork.tune(dict, space={"x": [1, 3]}, provider=f"replay:path={name}").best.time_us == 250


def test_numbers_may_be_written_as_text_or_with_a_point():
    entries = {"1": {"x": "16", "time": "0.5"}, "2": {"x": [32.0, "-1", "007"], "time": 1}}
    trials = read_file(save("cache.json", {**CACHE, "cache": entries}))[1].trials
    assert repr([(trial.config["x"], trial.time_us) for trial in trials]) == "[(16, 500.0), ((32, -1, '007'), 1000.0)]"


def test_a_replay_is_stored_by_the_files_content():
    assert [tunefork.tune(str(save("cache.json"))).reused for _ in range(2)] == [0, 4]
    changed = {**CACHE, "cache": {**CACHE["cache"], "3": {"x": 3, "time": 9}}}
    assert tunefork.tune(str(save("cache.json", changed))).best.config == {"x": 1}
    with pytest.raises(UsageError, match="no trials to replay"):
        tunefork.tune(str(save("saved.json")))


def test_a_cache_that_was_cut_anywhere_gives_its_whole_entries():
    text = json.dumps(CACHE, indent=0).replace("}\n}\n}", "},")
    start = text.index('"cache"')
    for end in range(text.index("}", start) + 1, len(text) + 1):
        Path("cut.json").write_text(text[:end])
        assert len(read_file(Path("cut.json"))[1].trials) == text[start:end].count("}")


def test_t4s_units_are_followed_and_runtimes_stand_in_for_a_missing_time(caplog):
    untimed = {**t4_result(1, "correct", 0, runtimes=[1, 2, 9]), "measurements": []}
    data = {**T4, "metadata": {"timeunit": "seconds"}, "results": [untimed, t4_result(2, "correct", 3, runtimes=[3])]}
    trials = read_file(save("t4.json", data))[1].trials
    assert [(trial.time_us, len(trial.samples_us)) for trial in trials] == [(2e6, 3), (3e3, 0)]
    assert "far from the runtimes" in caplog.text


def test_a_folder_gives_all_that_it_can(run, caplog):
    for name in ("cache.json", "silu/nvidia_h100.json"):
        save(f"all/{name}", FILES[name][0])
    save("all/package.json", {"name": "other"})
    Path("all/cut.json").write_text("{")
    *taken, summary = run("import", "all").splitlines()
    assert (len(taken), summary.partition(", such as")[0]) == (2, "imported 2 of 4 files, and passed over 2")
    assert "cut.json: it is not JSON" in caplog.text
    save("all/hash/scan.autotune.json", FILES["scan.autotune.json"][0])
    assert run("import", "all") == "all/hash/scan.autotune.json (triton): 2 configs for scan\n"


def test_an_exported_module_is_refused_as_code(run):
    Path("tuned_configs.py").write_text("WINNERS = {}")
    with pytest.raises(UsageError, match="is code, which is never imported"):
        run("import", "tuned_configs.py")


def test_flags_name_the_format_and_the_kernel(imported):
    save("mine.txt", {"num_warps": 8})
    with pytest.raises(UsageError, match="none of the formats"):
        imported("mine.txt")
    assert imported("mine.txt", "--format", "helion", "--kernel", "k") == ("k", None, [({}, [{"num_warps": 8}])])
    with pytest.raises(UsageError, match="results must be a list"):
        imported("mine.txt", "--format", "t4")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[" * 17 + "]" * 17, "limit of 16 levels"),
        ('{"a":' * 100_000, "limit of 16 levels"),
        (json.dumps({"config": "[" * 9999 + "block_sizes"}), "limit of 16 levels"),
        ("[" + "[]," * 200_000 + "1]", "limit of 200,000 lists"),
        (" " * (1 << 20) + "{}", "limit of 1 MiB"),
        (json.dumps({**T4, "schema_version": "2.0.0"}), "schema_version must be 1"),
        (json.dumps({**T4, "metadata": {"timeunit": "cycles"}}), "a unit of time"),
        (json.dumps({**CACHE, "cache": {"1": {"x": 1, "time": "0,5"}}}), "entry 1: time must be a number"),
        (json.dumps({**CACHE, "cache": {}}), "no config that works"),
        ('{"version": 2, "pins": []}', "newer tunefork"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_bad_input_is_refused_with_its_cause(run, store, monkeypatch, content, message, pack):
    monkeypatch.setattr(reading, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(reading, "MAX_BRACKETS", 200_000)
    Path("bad.json").write_bytes(pack(content.encode()))
    with pytest.raises(UsageError, match="as a pin file" if "pins" in content and pack is not bytes else message):
        run("import", "bad.json")
    assert not list(store.iterdir())


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.sampled_from([10**400, 1e308]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["x", "object"]), inner, max_size=2),
    max_leaves=4,
)
reusing = settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])


def places(data):
    for name, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, name
        if isinstance(value, dict | list):
            yield from places(value)


def is_read_or_refused(path):
    try:
        found = read_file(path)[1]
        kept = tunefork.import_configs(found.configs, origin="test", kernel=found.kernel, device=found.device)
    except UsageError as error:
        return str(error).isprintable()
    replayed = Recording.of(path, found).trials(found.shape).values()
    return kept > 0 and all(json.dumps(trial.to_dict(), allow_nan=False) for trial in replayed)


@pytest.mark.parametrize("name", FILES)
@reusing
@given(data=st.data(), value=JSON)
def test_any_value_in_any_place_is_read_or_refused(name, data, value):
    content = copy.deepcopy(FILES[name][0])
    parent, field = data.draw(st.sampled_from(list(places(content))))
    parent[field] = value
    assert is_read_or_refused(save(name, content))


@reusing
@given(st.lists(st.lists(st.text("1.,=-ok'\" \nx", max_size=4), max_size=6), max_size=3), st.binary(max_size=3))
def test_any_table_is_read_or_refused(rows, junk):
    text = "\n".join(["shape,x,status,time_us,kernel", "n=1,1,ok,2,k", *map(",".join, rows)])
    Path("any.csv").write_bytes(text.encode() + junk)
    assert is_read_or_refused(Path("any.csv"))
