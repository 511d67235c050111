"""Holds the tree to its shape. import-linter holds the imports."""

import ast
from collections import Counter

from support.pages import ROOT

ENGINE = ("_model", "_plugins", "_run")
FILES = [
    path
    for top in ("core", "plugins", "contrib", "tests")
    for path in (ROOT / top).rglob("*.py")
    if "build" not in path.relative_to(ROOT).parts
]
SOURCES = [path for path in FILES if not {"tests", "benchmarks", "templates"} & {*path.relative_to(ROOT).parts}]


def lines_of_code(path):
    text = path.read_text()
    strings = (node for node in ast.walk(ast.parse(text)) if isinstance(getattr(node, "value", None), ast.Constant))
    docstrings = [node for node in strings if isinstance(node, ast.Expr)]
    skipped = {line for node in docstrings for line in range(node.lineno, node.end_lineno + 1)}
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return sum(1 for number, line in lines if line and not line.startswith("#") and number not in skipped)


def test_the_engine_is_small():
    paths = [path for room in ENGINE for path in (ROOT / "core/tunefork" / room).glob("*.py")]
    assert 1000 < sum(map(lines_of_code, paths)) <= 2500


def test_no_folder_has_over_16_modules():
    assert {folder: count for folder, count in Counter(path.parent for path in FILES).items() if count > 16} == {}


def test_every_module_and_class_says_what_it_is():
    silent = [
        f"{path.relative_to(ROOT)} {getattr(node, 'name', '')}"
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert silent == []
