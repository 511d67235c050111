import os
import re
import shlex
import subprocess
import sys

import pytest
import torch

from support.command import tunefork
from support.pages import ROOT, examples
from tunefork.cli._main import _group

PAGES = [
    "README.md",
    *(str(path.relative_to(ROOT)) for path in sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("contrib/*/README.md")])),
]


def run_python(source, folder, **variables):
    (folder / "example.py").write_text(source)
    environment = {**os.environ, **variables}
    done = subprocess.run([sys.executable, "example.py"], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page",
    ["reference/python", "write/autotune", "write/search", "reference/checking", "reference/measuring", "write/verify"],
)
def test_the_python_examples_run(page, tmp_path):
    blocks = examples(f"docs/{page}.md", "python", tmp_path)
    assert blocks
    run_python("\n".join(blocks), tmp_path)


@pytest.mark.parametrize("page", ["extend/plugins", "extend/hardware"])
def test_the_guides_examples_run_and_pass_their_contracts(page, tmp_path):
    (tmp_path / "test_guide.py").write_text("\n".join(examples(f"docs/{page}.md", "python", tmp_path)))
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_readmes_kernel_is_tuned_under_the_interpreter(tmp_path):
    (source,) = examples("README.md", "python", tmp_path)
    printed = run_python(source.replace('"cuda"', '"cpu"'), tmp_path, TRITON_INTERPRET="1")
    assert "matches the reference" in printed
    assert "its times say nothing of a GPU" in printed


def test_the_quick_start_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    def words(text):
        """Without the figures, and without what the page cuts off."""
        return re.sub(r"\b[\da-f]*\d[\da-f.]*|\b[a-f]{6}\b|\b(us|ms)\b| \.\.\.$", "", text).split()

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    program, *commands = "".join(examples("docs/write/quickstart.md", "console", tmp_path)).splitlines()
    printed = run_python((tmp_path / program.removeprefix("$ python ")).read_text(), tmp_path)
    monkeypatch.chdir(tmp_path)
    for line in commands:
        assert not _group.main(shlex.split(line.removeprefix("$ tunefork")), standalone_mode=False)
    printed += capsys.readouterr().out
    lines = [" ".join(words(line)) for line in printed.splitlines()]
    for shown in "".join(examples("docs/write/quickstart.md", "text", tmp_path)).splitlines():
        pattern = re.escape(" ".join(words(shown))).replace("DEVICE", ".*")
        assert any(re.match(pattern, line) for line in lines), (shown, printed)
    assert (tmp_path / "tunefork-report.html").exists()


def test_the_examples_of_not_waiting_run_under_the_interpreter(tmp_path):
    source = "\n".join(examples("docs/deploy/waiting.md", "python", tmp_path)).replace('"cuda"', '"cpu"')
    assert run_python(source + "print(len(kernel.results))", tmp_path, TRITON_INTERPRET="1") == "1\n"


def test_the_override_in_the_manual_is_tuned(tmp_path):
    (source,) = examples("docs/run/plain.md", "python", tmp_path)
    assert run_python(source, tmp_path, TRITON_INTERPRET="1").startswith("BLOCK=")


@pytest.mark.gpu
def test_the_readmes_kernel_is_tuned_on_the_gpu(tmp_path):
    (source,) = examples("README.md", "python", tmp_path)
    assert "matches the reference" in run_python(source, tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        "run/start",
        "deploy/start",
        "reference/cli",
        "write/autotune",
        "deploy/production",
        "reference/store",
        "write/search",
        "write/verify",
        "deploy/waiting",
        "run/plain",
    ],
)
def test_the_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    if not torch.cuda.is_available():
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    lines = "".join(examples(f"docs/{page}.md", "console", tmp_path)).splitlines()
    assert lines
    for line in lines:
        done = tunefork(*shlex.split(line.removeprefix("$ tunefork")), cwd=tmp_path)
        assert done.returncode == 0, (line, done.stderr)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", (ROOT / page).read_text()):
        text = ((ROOT / page).parent / file if file else ROOT / page).read_text(errors="replace")
        headings = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"#+ (.*)", text)}
        assert not anchor or anchor in headings, (file, anchor)


@pytest.mark.parametrize("card", ["scripted", pytest.param("real", marks=pytest.mark.gpu)])
def test_the_manuals_block_is_profiled(card, tmp_path):
    (source,) = examples("docs/run/optimize.md", "python", tmp_path)
    if card == "real":
        assert re.search(r" 10 .*\n.* 10 .*\n.* of GPU time: none of it", run_python(source, tmp_path))
    else:
        scripted = f"import sys; sys.path.append({str(ROOT / 'tests')!r}); from support.card import profiler\n"
        source = f"{scripted}profiler.plug_in()\n" + source.replace('"cuda"', '"cpu"').replace("4096", "4")
        assert run_python(source, tmp_path) == "no kernel ran on a GPU\n"
