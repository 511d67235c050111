"""No handler or command writes over a file that it reads."""

from pathlib import Path

import pytest

import tunefork
from tunefork import KernelSource, UsageError, lookup
from tunefork.cli._main import _group

RECORDING = "shape,BLOCK,status,time_us\nM=16,1,ok,10\nM=16,2,ok,12\nM=64,1,ok,30\nM=64,2,ok,20\n"
KERNEL = "import tunefork\nkernel = tunefork.Kernel(fn=dict, space=[{'BLOCK': 1}], shape={'M': 16})\n"


def run(words):
    _group.main(words.split(), standalone_mode=False)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("space.csv").write_text(RECORDING)
    Path("kernel.py").write_text(KERNEL)
    Path("shapes.txt").write_text("M=16\n")
    Path("folder").mkdir()
    Path("link.csv").symlink_to("space.csv")
    run("tune space.csv --handler json:path=result.json")
    run("export pin -o pins.json")
    run("export t4 -o t4.json")
    Path("result.html").write_text(Path("result.json").read_text())
    Path("link.html").symlink_to("result.json")


@pytest.mark.parametrize(
    "words",
    [
        "tune space.csv --handler csv:path=space.csv",
        "tune space.csv --retune --handler json:path=folder/../space.csv",
        "tune space.csv --shape M=16,64 --handler csv:path=link.csv",
        "tune link.csv --handler csv:path=space.csv",
        "tune recorded:path=space.csv --handler csv:path=space.csv",
        "tune t4.json --handler json:path=t4.json",
        "tune kernel.py --provider replay:path=space.csv --handler csv:path=space.csv",
        "tune kernel.py:kernel --provider replay:path=space.csv --handler csv:path=kernel.py",
        "tune space.csv --shape shapes.txt --handler csv:path=shapes.txt",
        "tune space.csv --store pins.json --handler json:path=pins.json",
        "export t4 --store pins.json -o pins.json --replace",
        "report ./result.html -o result.html",
        "report -o link.html",
    ],
)
def test_a_command_refuses_to_write_over_its_input(words):
    before = contents()
    with pytest.raises(UsageError, match=r"would replace the input|is no web page"):
        run(words)
    assert contents() == before


def test_tune_and_sweep_refuse_too():
    class Saver(tunefork.Handler):
        path = "link.csv"

    with pytest.raises(UsageError, match="would replace the input"):
        tunefork.tune(lookup(KernelSource, "recorded:path=space.csv").build(None), handlers=[Saver()])
    with pytest.raises(UsageError, match="would replace the input"):
        tunefork.sweep("space.csv", Path("shapes.txt"), handlers="csv:path=shapes.txt")


def test_an_earlier_output_and_a_pin_file_that_is_thinned_out_are_replaced():
    run("tune space.csv --shape M=64 --handler json:path=result.json")
    assert '"M": 64' in Path("result.json").read_text()
    run("export pin -o pins.json")
    run(f"export pin {tunefork.stored()[0].id} --store pins.json -o pins.json --replace")
    assert len(tunefork.stored(store="pins.json")) == 1
