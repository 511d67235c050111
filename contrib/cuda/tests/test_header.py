"""The exported header, as C and C++ compilers read it."""

import subprocess

import attrs
import pytest
from scripted_card import arguments, axpy

import tunefork
from tunefork import Space, UsageError, testing

HOSTILE = 'x"); system("id"); /* ??/ \\\n é'


def export(path, replace=False):
    return tunefork.lookup(tunefork.Exporter, "c-header").export(tunefork.stored(), path, replace)


def tune(n, device="Card", **more):
    """The fastest block is the one that equals n."""
    provider = testing.ScriptedProvider(lambda BLOCK, **rest: 1 + abs(BLOCK - n))
    provider = attrs.evolve(provider, device=attrs.evolve(testing.SCRIPTED_DEVICE, name=device))
    space = Space(BLOCK=[64, 128], **{name: [value] for name, value in more.items()})
    tunefork.tune(axpy(), arguments(n), space=space, provider=provider)


def run(folder, compiler, text):
    (folder / "main.c").write_text(f"#include <stdio.h>\n{text}")
    built = subprocess.run(
        [*compiler.split(), "-Wall", "-Werror", "main.c"], cwd=folder, capture_output=True, text=True
    )
    return built.stderr or subprocess.run(["./a.out"], cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.parametrize("compiler", ["cc -std=c99 -pedantic", "c++ -std=c++11 -x c++"])
def test_a_program_reads_the_table_and_takes_one_rows_macros(compiler, tmp_path):
    for n in (128, 64):
        tune(n, TYPE="unsigned int", FAST=True, SCALE=0.5)
    tunefork.tune(lambda x: x, space=Space(x=[1]), provider=testing.ScriptedProvider(lambda x: 1))
    assert export(tmp_path) == [tmp_path / "tunefork_winners.h"]
    text = """
    #include "tunefork_winners.h"
    static long long first(void) { return axpy_winners[0].key.n + axpy_winners[0].config.BLOCK; }
    #define AXPY_WINNER 1
    #include "tunefork_winners.h"
    int main(void) { TYPE block = BLOCK; printf("%d %lld %u %g", AXPY_WINNERS, first(), block, SCALE); }
    """
    assert run(tmp_path, compiler, text) == "2 128 128 0.5"
    assert "lambda" not in (tmp_path / "tunefork_winners.h").read_text()


def test_text_from_the_store_stays_text(tmp_path):
    tune(64, device=HOSTILE, TYPE=HOSTILE)
    export(tmp_path / "w.h")
    text = '#include "w.h"\nint main(void) { printf("%s|%s", axpy_winners[0].device, axpy_winners[0].config.TYPE); }'
    assert run(tmp_path, "cc -std=c99", text) == f"{tunefork.stored()[0].device}|{HOSTILE}"
    assert "define TYPE as the table has it" in run(tmp_path, "cc", f"#define AXPY_WINNER 0\n{text}")


def test_only_an_earlier_export_is_replaced_unasked(tmp_path):
    tune(64)
    (path := tmp_path / "mine.h").write_text("int mine;")
    with pytest.raises(UsageError, match="not from an earlier export"):
        export(path)
    assert path.read_text() == "int mine;"
    assert export(path, replace=True) == export(path) == [path]
