"""What a Python function and its arguments find in a worker, and what they leave alone in the caller."""

import ctypes
import dataclasses
import enum
import functools
import hashlib
import importlib
import io
import logging
import os
import queue
import socket
import sys
import textwrap
import threading
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from tunefork import UsageError, kit

ONE = {"x": [1]}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules, as the user's own or into a site-packages, and imports the last."""

    def write(folder="project", **files):
        for name, text in files.items():
            path = tmp_path / folder / f"{name.replace('_DOT_', '/').replace('INIT', '__init__')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))
        monkeypatch.syspath_prepend(tmp_path / folder)
        return importlib.import_module(name.replace("_DOT_", ".").removesuffix(".INIT"))

    monkeypatch.chdir(tmp_path)
    yield write
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def answer(fn, *args, space=ONE, **settings):
    """What the first config returns."""
    seen = []
    settings |= {"reference": lambda *_: 0, "check": lambda actual, _: seen.append(actual), "store": False}
    result = tunefork.tune(lambda *args, **config: repr(fn(*args, **config)), args, space=space, **settings)
    assert not any("caller's process" in note for note in result.notes), result.notes
    return seen[0]


def test_the_users_modules_arrive_as_they_are_now_and_are_not_run_again(write):
    main = write(
        app_DOT_INIT="print('app', file=open('imports', 'a'))",
        app_DOT_settings="width, depth, hidden, log = 1, 1, 1, open('log', 'w')",
        app_DOT_late="import os\nextra = 1\ndef double(n): return 2 * n",
        app_DOT_main="""
            import math
            from . import settings, late
            calls = 0

            def count():
                global calls
                calls = 7

            def fn(x):
                import app.main
                from .late import double
                count()
                hidden = getattr(settings, "hid" + "den"[:3 * x])
                return settings.width, hidden, double(late.extra), app.main.calls, math.log(1), fn.__code__.co_filename
        """,
    )
    main.settings.width, main.settings.hidden, main.late.extra = 2, 3, 4
    assert answer(main.fn) == repr((2, 3, 8, 7, 0.0, main.__file__))
    assert (Path("imports").read_text(), main.calls) == ("app\n", 0)


def test_the_usual_kinds_of_class_and_function_travel_by_value(write):
    module = write(
        kinds="""
            import abc, dataclasses, enum, functools, typing, attrs, torch
            print("kinds", file=open("imports", "a"))
            T, Width = typing.TypeVar("T"), typing.NewType("Width", int)

            class Colour(enum.Enum):
                RED = 1

            class Base(abc.ABC, typing.Generic[T]):
                @abc.abstractmethod
                def size(self): ...
                @functools.cached_property
                def twice(self): return 2 * self.size()

            @dataclasses.dataclass
            class Box(Base[int]):
                width: Width = 3
                parts: list = dataclasses.field(default_factory=list)
                def size(self): return self.width

            @attrs.frozen
            class Pair:
                left: int

            class Square(torch.autograd.Function):
                @staticmethod
                def forward(context, value): return value * value

            class Net(torch.nn.Module):
                def __init__(self):
                    super().__init__()
                    self.weight = torch.nn.Parameter(torch.full((1,), 3.0))
                def forward(self): return Square.apply(self.weight).item()

            @functools.cache
            def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

            def fn(box, colour, net, x):
                same = type(box) is Box and colour is Colour.RED
                return same, box.twice, net(), fibonacci(10), Pair(x).left, Box().parts
        """
    )
    assert answer(module.fn, module.Box(), module.Colour.RED, module.Net()) == "(True, 6, 9.0, 55, 1, [])"
    assert Path("imports").read_text() == "kinds\n"


def test_a_module_that_is_first_imported_by_the_function_is_not_run_by_a_worker(write):
    def fn(x):
        try:
            import lazy
        except ImportError:
            return None
        return lazy.value

    write(lazy="import os\nprint(os.getpid(), file=open('imports', 'a'))\nvalue = 5", eager="")
    with pytest.raises(UsageError, match=r"the module lazy is yours.*isolate=false"):
        answer(fn)
    assert not Path("imports").exists()


def test_packing_does_not_run_a_module_that_is_loaded_lazily(write):
    library = write(
        "site-packages",
        sleepy_DOT_heavy="open('imports', 'w')",
        sleepy_DOT_INIT="""
            import importlib.util, sys
            spec = importlib.util.find_spec("sleepy.heavy")
            spec.loader = importlib.util.LazyLoader(spec.loader)
            heavy = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(heavy)
            def work(): pass
        """,
    )
    kit.Packer().pack_code("work", [library.work, object()], lambda _: None)
    del sys.modules["sleepy.heavy"]
    assert not Path("imports").exists()


def test_a_large_tensor_that_the_code_does_not_name_stays_behind(write):
    module = write(
        data="import torch\nweights, scale = torch.ones(1 << 20), 2",
        precise="import data\ndef fn(local): return local.weights * data.scale",
    )
    assert len(kit.Packer().pack_code("fn", module.fn, lambda _: None)) < 1 << 16


def test_an_installed_package_has_the_state_that_the_program_gave_it(write):
    write("site-packages", under_DOT_INIT="level = 0")
    library = write(
        "site-packages",
        lib_DOT_options="""
            import dataclasses

            @dataclasses.dataclass
            class Options:
                exact: bool = False
                dtype: object = None

            options, later, table = Options(), None, {"old": 1}
        """,
        lib_DOT_INIT="""
            import os, threading, under
            from . import options as module
            from .options import options, table
            FLAG, _mode, _ready, _handle = False, "slow", False, None

            class Engine:
                gain = 1

            def set_mode(mode):
                global _mode
                _mode = mode

            def handle():
                global _ready, _handle
                if not _ready:
                    _ready, _handle = True, threading.Lock()
                return _handle.locked()

            def step(): return "step"

            def report():
                found = FLAG, _mode, options.exact, options.dtype, module.later.exact, Engine.gain, under.level
                return *found, {name: entry() for name, entry in table.items()}, step(), handle()
        """,
    )
    step = library.step
    library.FLAG, library.Engine.gain, library.under.level = True, 2, 3
    library.options.exact, library.options.dtype = True, torch.float16
    library.module.later = library.module.Options(exact=True)
    library.set_mode("fast")
    library.table.clear()
    library.table["new"] = lambda: 4
    library.step = lambda: f"patched {step()}"
    report = library.report
    assert report() == (True, "fast", True, torch.float16, True, 2, 3, {"new": 4}, "patched step", False)
    assert answer(lambda x: report()) == repr(report())


def test_library_state_that_cannot_travel_is_refused(write):
    library = write("site-packages", scaled="scale = None\ndef get(): return 1 if scale is None else len(scale)")
    library.scale = torch.ones(5000)
    with pytest.raises(UsageError, match=r"scaled\.scale.*isolate=false"):
        answer(lambda x: library.get())


def test_a_library_may_hold_an_object_of_pybind11s(write):
    source = "import torch\nKEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)\ndef get(): return str(KEYS)"
    library = write("site-packages", dispatching=source)
    assert answer(lambda x: library.get()) == "'DispatchKeySet(CPU)'"


def test_a_librarys_small_arrays_and_its_settings_for_this_thread_arrive(write):
    library = write(
        "site-packages",
        scoped="""
            import contextvars, threading, torch
            SCALE, _thread, _context = torch.ones(1), threading.local(), contextvars.ContextVar("mode", default=0)
            def enter():
                _thread.mode = 3
                _context.set(4)
            def get(): return SCALE.item(), getattr(_thread, "mode", 0), _context.get()
        """,
    )
    library.SCALE.fill_(2)
    library.enter()
    assert answer(lambda x: library.get()) == "(2.0, 3, 4)"


def test_a_module_that_is_looked_up_by_its_name_is_the_stand_in(write):
    write(flags="width = 1").width = 2
    assert answer(lambda x: (importlib.import_module("flags").width, "flags" in sys.modules)) == "(2, True)"


def test_a_library_that_only_the_caller_has_set_up_is_tuned_only_there(write):
    library = write(
        "site-packages",
        started="""
            _ready = False
            def start():
                global _ready
                if not _ready:
                    _ready = True
            def work(x):
                if not _ready:
                    raise RuntimeError("call start() first")
                return 1
        """,
    )
    library.start()
    with pytest.raises(tunefork.TuningError, match="call start"):
        tunefork.tune(library.work, space={"x": [1, 2, 3]})
    assert tunefork.tune(library.work, space={"x": [1, 2, 3]}, provider="cpu:isolate=false").checked == "vote"


def test_patches_and_settings_of_torch_arrive(monkeypatch):
    def fn(x):
        return torch.nn.ReLU()(torch.ones(1)), torch.ones(1).halved(), torch.compiler.config.job_id, sys.argv

    import torch.compiler.config

    monkeypatch.setattr(torch.nn.functional, "relu", lambda value, inplace: "patched")
    monkeypatch.setattr(torch.Tensor, "halved", lambda self: self.item() / 2, raising=False)
    monkeypatch.setattr(sys, "argv", ["train.py", "--fast"])
    with torch.compiler.config.patch(job_id="mine"):
        assert answer(fn) == "('patched', 0.5, 'mine', ['train.py', '--fast'])"


@pytest.mark.parametrize("call", ["torch.ops.travelling.{}", "operator"])
def test_an_operator_that_the_user_registered_is_registered_in_the_worker(write, call):
    name = f"triple{len(call)}"
    module = write(
        operators=f"""
            import torch

            @torch.library.custom_op("travelling::{name}", mutates_args=())
            def operator(value: torch.Tensor) -> torch.Tensor:
                return 3 * value

            def fn(value, x):
                return {call.format(name)}(value) if x else value + value + value
        """
    )
    result = tunefork.tune(module.fn, (torch.ones(2),), space={"x": [0, 1, 2]})
    assert ([trial.status for trial in result.trials], result.checked) == (["ok"] * 3, "vote")


def test_a_candidates_own_missing_name_leaves_the_others_in_the_worker():
    def fn(x):
        return os.abort() if x == 2 else {1: "one"}[x]

    result = tunefork.tune(fn, space={"x": [0, 1, 2]}, strategy="exhaustive")
    assert [trial.status for trial in result.trials] == ["launch_error", "ok", "crash"]


class Mode:
    def __init__(self, name):
        self.name = name


class Level(enum.Enum):
    LOW = 1


@dataclasses.dataclass
class Tally:
    count: int = 0

    def describe(self):
        return self.count


MISSING, FAST, TALLY = object(), Mode("fast"), Tally()


def helper():
    pass


@pytest.mark.parametrize("provider", ["cpu", "cpu:isolate=false"])
def test_constants_keep_their_identity_in_arguments_configs_and_the_reference(provider):
    def same(values):
        wanted = MISSING, FAST, Level.LOW, helper, Mode, tl.bfloat16, dataclasses.MISSING
        nested = values[-1].keywords["dtype"].value
        return [one is other for one, other in zip(values[:-1], wanted, strict=True)], nested is tl.float16

    def check(actual, expected):
        seen.extend([actual, expected])

    holder = functools.partial(helper, dtype=tl.constexpr(tl.float16))
    values = [MISSING, FAST, Level.LOW, helper, Mode, tl.bfloat16, dataclasses.MISSING, holder]
    seen, settings = [], {"reference": lambda values: str([same(values)] * 2), "check": check, "provider": provider}
    tunefork.tune(lambda values, x: str([same(values), same(x)]), (values,), space=[{"x": tuple(values)}], **settings)
    assert set(seen) == {str([([True] * 7, True)] * 2)}


def test_an_argument_that_is_also_a_global_is_still_fresh_for_each_run():
    def fn(tally, x):
        tally.count += 1
        return tally.count, TALLY.describe.__name__

    result = tunefork.tune(fn, (TALLY,), space={"x": [1, 2]}, reference=lambda tally: fn(tally, 0))
    assert ([trial.status for trial in result.trials], TALLY.count) == (["ok", "ok"], 0)


@pytest.mark.parametrize("provider", ["cpu", "cpu:isolate=false"])
def test_the_users_classes_are_left_alone_and_come_back_as_themselves(provider):
    @dataclasses.dataclass
    class Point:
        x: int
        registry = []  # noqa: RUF012

        def moved(self):
            return Point(self.x + 1)

    before = dict(vars(Point))
    settings = {"space": ONE, "reference": lambda point: point.moved(), "provider": provider}
    assert tunefork.tune(lambda point, x: point.moved(), (Point(1),), **settings).checked == "reference"
    assert [name for name, value in vars(Point).items() if before.get(name, value) is not value] == []


def test_trials_in_the_callers_process_leave_closures_and_callbacks_alone():
    lock, total, heard = threading.Lock(), torch.zeros(1), []

    def fn(callback, x):
        with lock:
            total.add_(1)
            callback(x)

    tunefork.tune(
        fn,
        (lambda x: heard.append(x),),
        space=ONE,
        reference=lambda callback: callback(0),
        provider="cpu:isolate=false",
    )
    assert (total.item(), heard) == (0, [])


def filled_queue(_):
    (items := queue.Queue()).put(1)
    return items


USED_UP = {
    "generator": lambda _: (n for n in range(3)),
    "text file": lambda path: path.open(),
    "binary file": lambda path: path.open("ab"),
    "socket": lambda _: socket.socket(socket.AF_UNIX),
    "queue": filled_queue,
    "simple queue": lambda _: queue.SimpleQueue(),
    "hash": lambda _: hashlib.sha256(),
    "buffer": lambda _: memoryview(bytearray(4)),
}


@pytest.mark.parametrize("kind", USED_UP)
def test_what_use_changes_and_nothing_can_copy_is_refused(kind, tmp_path):
    (path := tmp_path / "file").write_text("text")
    thing = USED_UP[kind](path)
    with pytest.raises(UsageError, match="the argument state cannot be copied"):
        tunefork.tune(lambda state, x: None, ({"inner": [thing]},), space=ONE)
    with pytest.raises(UsageError, match="<lambda> cannot be copied"):
        tunefork.tune(lambda x: thing, space=ONE)
    getattr(thing, "close", tuple)()


def test_autotune_and_choose_run_such_a_call_once(caplog):
    tuned = tunefork.autotune(tunefork.Space(x=[1, 2]))(lambda numbers, x: sum(numbers))
    chosen = tunefork.choose({"sum": lambda numbers: sum(numbers), "loop": lambda numbers: sum([*numbers])})
    assert (tuned(n for n in range(4)), chosen(n for n in range(4))) == (6, 6)
    assert ["runs untuned" in message for message in caplog.messages] == [True, True]


def test_what_can_be_copied_is_fresh_for_each_run():
    numbers, text = iter([1, 2, 3]), io.StringIO("text")
    assert answer(lambda numbers, text, x: (sum(numbers), text.read()), numbers, text) == "(6, 'text')"
    assert (next(numbers), text.tell()) == (1, 0)


def test_libraries_locks_loggers_and_streams_travel():
    library, lock, log, stream = ctypes.CDLL(None), threading.RLock(), logging.getLogger("mine"), sys.stderr
    magnitude = library.labs

    def fn(x):
        with lock:
            log.debug("called")
            stream.flush()
            return library.abs(-2), magnitude(3)

    assert answer(fn) == "(2, 3)"


TRAINER = """
    import threading
    log, lock = open("log", "w", buffering=1), threading.Lock()

    class Trainer:
        def step(self): return 1
        def guarded(self):
            with lock: return 2
        def save(self): print("saved", file=log)
"""


def test_a_file_that_only_an_idle_method_names_is_no_obstacle(write):
    trainer = write(trainer=TRAINER).Trainer()
    assert answer(lambda trainer, x: trainer.step(), trainer) == "1"
    assert answer(lambda trainer, x: trainer.guarded(), trainer) == "2"


def test_a_file_that_a_method_writes_to_is_never_written_by_a_trial(write):
    trainer = write(trainer=TRAINER).Trainer()
    with pytest.raises(UsageError, match=r"name 'log'.*isolate=false"):
        tunefork.tune(lambda trainer, x: trainer.save(), (trainer,), space=ONE)
    assert Path("log").read_text() == ""


def test_a_worker_has_a_triton_cache_of_its_own():
    folder = answer(lambda x: triton.runtime.cache.get_cache_manager("00").cache_dir).strip("'")
    assert Path(folder).parents[1] == Path(triton.knobs.cache.dir)


class Host(kit.BenchProvider):
    def open(self, problem, feed):
        class Bench(kit.HostBench):
            def run(self, program, args, kwargs):
                return program(*args, **kwargs), 1.0

        return Bench(problem)


def test_a_host_bench_keeps_constants_and_refuses_iterators():
    args = (tl.float16, FAST, threading.Lock())
    found = answer(lambda dtype, mode, lock, x: (dtype is tl.float16, mode is FAST), *args, provider=Host())
    assert found == "(True, True)"
    with pytest.raises(UsageError, match="the argument numbers cannot be copied"):
        tunefork.tune(lambda numbers, x: sum(numbers), ((n for n in [1]),), space=ONE, provider=Host())


@pytest.mark.gpu
def test_what_a_functions_worker_compiles_is_not_in_the_users_cache(tmp_path, monkeypatch):
    @triton.jit
    def fill(out, BLOCK: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), 1.0, tl.arange(0, BLOCK) < 16)

    def fn(out, block):
        fill[(1,)](out, block)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert tunefork.tune(fn, (torch.zeros(16, device="cuda"),), space={"block": [16, 32]}).checked == "vote"
    assert ([*tmp_path.glob("*/fill.cubin")], len([*tmp_path.glob("*/*/fill.cubin")])) == ([], 2)
