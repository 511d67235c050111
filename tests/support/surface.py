"""Lists all that tunefork promises, a fact to a line. Types are left out: their text varies with Python's version."""

import abc
import ast
import contextlib
import inspect
import io
import json
import re
import tempfile
import textwrap
import typing
from pathlib import Path
from unittest import mock

import attrs
import click

import tunefork
from support.pages import ROOT
from tunefork import kit, testing
from tunefork._online import buckets, policy
from tunefork._plugins import hookspecs
from tunefork._plugins.registry import HOOKS, Plugin, Registry, registry
from tunefork._run import environment
from tunefork._run.settings import Settings
from tunefork._spelling import option_fields
from tunefork._system.packages import GROUP
from tunefork.cli import _doctor
from tunefork.cli._main import _group

MODULES = (tunefork, kit, testing)
_PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]
_SPECIAL = ("__contains__", "__getitem__", "__iter__", "__len__", "_repr_html_")
# The keys of these JSON objects are the user's names.
_DATA = ("config", "configs", "choices", "default", "derived", "key", "metrics", "scores", "shape")
_OWN_FIXTURES = ("make", "memory", "problem")
_SAMPLE_STORE = Path(__file__).parents[1] / "core/store/format_1/store"
_RECORDING = "shape,x,status,time_us\nM=1,1,ok,2\nM=1,2,ok,1\nM=2,1,ok,3\n"


def listing():
    lines = {*_python(), *_settings(), *_timers(), *_plugins(), *_export_formats(), *_commands(), *_json()}
    provisional = re.compile("|".join(map(_pattern_of, _provisional_names())))
    return sorted(line for line in lines if not provisional.match(line))


def _provisional_names():
    section = (
        (ROOT / "docs/reference/stability.md").read_text().partition("## Provisional names")[2].partition("\n## ")[0]
    )
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("|")]
    return [name for cell in cells for name in re.findall(r"`([\w.]+)`", cell) if name != "tunefork.kit"]


def _pattern_of(name):
    """Matches the lines of a name. A field also shows as a parameter of its class."""
    owner, _, member = name.rpartition(".")
    path = rf"{owner}(\.|\(\*, ){member}" if owner else member
    return rf"python tunefork(\.kit)?\.{path}\b"


def _python():
    for module in MODULES:
        for name in module.__all__:
            value, path = getattr(module, name), f"python {module.__name__}.{name}"
            if typing.get_origin(value) is typing.Literal:
                yield from (f"{path}: may be {member!r}" for member in typing.get_args(value))
            elif inspect.isclass(value):
                yield from _contract(path, value) if name.endswith("Contract") else _class(path, value)
            elif inspect.isfunction(inspect.unwrap(value)):
                yield from _signature(path, value)
            else:
                yield path
    yield f"plugin entry-point group {GROUP}"
    for hook in HOOKS.values():
        yield from _signature(f"plugin hook {hook}", getattr(hookspecs, hook))


def _class(path, cls):
    bases = [base.__name__ for base in cls.__mro__[1:] if base in _PUBLIC or base.__module__ == "builtins"]
    yield f"{path}: class"
    yield from (f"{path}: derives from {base}" for base in bases if base not in ("object", "BaseException"))
    if attrs.has(cls):
        fields = [field for field in attrs.fields(cls) if not field.name.startswith("_")]
        if len(fields) == len(attrs.fields(cls)):  # Otherwise only tunefork makes one.
            yield from _signature(path, cls.__init__, method=True)
        yield from (f"{path}.{field.name}: field" for field in fields)
        for field in fields:
            if str(field.type).startswith("Literal["):
                members = ast.literal_eval(field.type[len("Literal") : field.type.index("]") + 1])
                yield from (f"{path}.{field.name}: may be {member!r}" for member in members)
    elif "__init__" in vars(cls):
        yield from _signature(path, cls.__init__, method=True)
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls.__init__)))):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and not node.attr.startswith("_"):
                yield f"{path}.{node.attr}: attribute"
    # A base class that is not public, such as one of an adapter's jobs, shows only through this one.
    hidden = [base for base in cls.__mro__[1:] if base not in _PUBLIC and base.__module__.startswith("tunefork")]
    inherited = {name: member for base in hidden if base in cls.__bases__ for name, member in vars(base).items()}
    for name, member in {**inherited, **vars(cls)}.items():
        if (name in _SPECIAL or not name.startswith("_")) and not inspect.ismemberdescriptor(member):
            yield from _member(f"{path}.{name}", member)


def _member(path, member):
    abstract = ": abstract" * getattr(member, "__isabstractmethod__", False)
    if isinstance(member, property):
        yield f"{path}: property{abstract}"
    elif isinstance(member, classmethod | staticmethod):
        note = f": {type(member).__name__}{abstract}"
        yield from _signature(path, member.__func__, isinstance(member, classmethod), note)
    elif inspect.isfunction(member):
        yield from _signature(path, member, True, abstract)
    else:
        yield f"{path} = {_value(member)}"


def _contract(path, cls):
    """Its tests may change. What is promised is the fixtures that an author must give, or may."""
    members = {
        name: inspect.signature(inspect.unwrap(member)).parameters
        for base in cls.__mro__
        if base not in (abc.ABC, object)
        for name, member in vars(base).items()
        if not name.startswith("_")
    }
    yield f"{path}: class"
    yield from (f"{path}: may override {name}" for name in members if not name.startswith(("test_", *_OWN_FIXTURES)))
    parametrised = {
        name.strip()
        for test in members
        for mark in getattr(getattr(cls, test), "pytestmark", ())
        if mark.name == "parametrize"
        for name in (mark.args[0].split(",") if isinstance(mark.args[0], str) else mark.args[0])
    }
    known = {"self", "capfd", "caplog", "capsys", "monkeypatch", "tmp_path", *members, *parametrised}
    yield from (f"{path}: needs {name}" for parameters in members.values() for name in parameters if name not in known)


def _signature(path, fn, method=False, note=""):
    """The positional parameters on one line, as their order counts, and each keyword-only one on a line of its own."""
    parts = []
    parameters = list(inspect.signature(fn).parameters.values())[method:]
    for at, each in enumerate(parameters):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        text = stars + each.name + ("" if each.default is each.empty else f"={_value(each.default)}")
        if each.kind is each.KEYWORD_ONLY:
            yield f"{path}(*, {text})"
            continue
        last = each.kind is each.POSITIONAL_ONLY and all(other.kind != each.kind for other in parameters[at + 1 :])
        parts.append(text + ", /" * last)
    yield f"{path}({', '.join(parts)}){note}"


def _value(value):
    if isinstance(value, Path):
        return repr(str(value))
    return repr(value) if isinstance(value, int | float | str | tuple | None) else "..."


def _options(path, cls):
    yield path
    for name, field in option_fields(cls).items():
        yield f"{path}:{name}" + (" (required)" if field.default is attrs.NOTHING else f"={_value(field.default)}")


def _settings():
    yield from (f"setting variable TUNEFORK_{name.upper()}" for name in environment.VARIABLES)
    for name in environment.NAMES:
        yield f"setting [tool.tunefork] {name}"
    yield from (f"setting mode {mode}" for mode in environment.MODES)
    for name in (*policy._OF_KERNEL, *policy._OWN, *attrs.fields_dict(Settings)):
        yield f"setting of autotune {name}"
    for kind, table in {"bucket": buckets._RULES}.items():
        for name, cls in table.items():
            yield from _options(f"setting {kind} {name}", cls)


def _timers():
    for offer in _shipped():
        if offer.kind == "timer":
            yield from _options(f"setting timer {offer.name}", offer.value)


def _export_formats():
    for offer in _shipped():
        if offer.kind == "format":
            yield from _options(f"setting export format {offer.name}", offer.value)


def _shipped():
    return [offer for plugin in registry().plugins if plugin.origin.split()[0] == "tunefork" for offer in plugin.offers]


def _plugins():
    for offer in _shipped():
        if offer.kind != "command":
            yield from _options(f"plugin {offer.kind} {offer.plugin}/{offer.name}", offer.value)


def _commands():
    offered = {offer.name: offer.value for offer in _shipped() if offer.kind == "command"}
    for name, command in {"": _group, **_group.commands, **offered}.items():
        path = f"command tunefork {name}".strip()
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        words = [("ARG" if each.required else "[ARG]") + "..." * (each.nargs < 0) for each in arguments]
        yield " ".join([path, *words])
        for flag in (each for each in command.params if isinstance(each, click.Option)):
            value = "" if flag.is_flag else " VALUE" + "..." * flag.multiple
            default = f" = {flag.default!r}" if type(flag.default) in (int, float, str) else ""
            yield from (f"{path} {spelling}{value}{default}" for spelling in flag.opts)
            yield from (f"{path} {flag.opts[-1]} {choice}" for choice in getattr(flag.type, "choices", ()))


def _json():
    diagnosis = tunefork.Diagnosis("ok", "subject", "finding")
    broken = Registry((*registry().plugins, Plugin("broken", "broken 1.0", error="it is broken")))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(_doctor, "_guarded", return_value=[diagnosis]),
        mock.patch("tunefork.cli._plugins.registry", return_value=broken),
    ):
        (recording := Path(folder, "recording.csv")).write_text(_RECORDING)
        runs = {
            "check": ["check", "--store", _SAMPLE_STORE, "--against", _SAMPLE_STORE],
            "compare": ["compare", recording, "--strategy", "random", "--seeds", 1, "--heuristic", "none"],
            "doctor": ["doctor"],
            "show": ["show", "--store", _SAMPLE_STORE],
            "tune": ["tune", recording, "--no-store"],
            "tune (a sweep)": ["tune", recording, "--no-store", "--shape", "M=1,2", "--cover", 1],
            "plugins": ["plugins"],
        }
        printed = {name: _printed(arguments) for name, arguments in runs.items()}
    # A replay has no baseline runs.
    printed["tune"]["baseline_runs"] = tunefork.stored(store=_SAMPLE_STORE)[0].result.to_dict()["baseline_runs"]
    for name, data in printed.items():
        yield f"json {name}: version = {data['version']}"
        yield from (f"json {name}: {path}" for path in _paths(data, ""))


def _printed(arguments):
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()):
        _group.main([*map(str, arguments), "--json"], standalone_mode=False)
    return json.loads(stdout.getvalue())


def _paths(data, prefix):
    for item in data if isinstance(data, list) else ():
        yield from _paths(item, f"{prefix[:-1]}[].")
    for name, value in data.items() if isinstance(data, dict) else ():
        yield prefix + name
        # Trials and results have the same keys wherever they are, so they are listed once.
        if name not in (*_DATA, "best", "baseline", "results"):
            yield from _paths(value, f"{prefix}{name}.")
