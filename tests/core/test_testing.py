"""Each contract fails for a plugin that breaks it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import write_plugin

ROOT = Path(__file__).parents[1]
BROKEN = {
    "Leaves": "searches_any_space_and_stays_inside",
    "Unseeded": "a_seed_repeats_it",
    "Undocumented": "explains_itself_and_its_options",
    "RejectsAll": "leaves_something_to_try",
    "Assumes": "spoils_no_problem",
    "Inapplicable": "answers_are_of_the_right_kinds",
    "NeedsAWinner": "takes_any_result",
    "Raw": "cannot_drive_the_terminal",
    "InPlace": "arguments_are_left_as_they_were",
    "Boasts": "a_fault_costs_only_its_own",
    "Forgets": "passes_derived_arguments_on",
    "Hasty": "asks_again_when_the_strategy_was_waiting",
    "Overzealous": "zeroes_and_copies",
    "Greedy": "passes_over_all_else",
    "Mistaken": "matches_its_reference",
    "Mute": "its_help_explains_it",
}


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    hook = "tunefork.hookimpl(lambda: {'mute': click.Command('mute')})"
    write_plugin(folder, "mute", f"import click, tunefork\ntunefork_commands = {hook}")
    wanted = " or ".join(f"(Test{name} and {test})" for name, test in BROKEN.items())
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", ROOT / "support" / "broken_plugins.py", "-k", wanted]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return [line for line in done.stdout.splitlines() if line.startswith(("FAILED", "ERROR"))]


@pytest.mark.parametrize("name", BROKEN)
def test_a_contract_can_fail(failed, name):
    outcome = "ERROR" if name == "Inapplicable" else "FAILED"
    assert any(line.startswith(outcome) and f"Test{name}::" in line and BROKEN[name] in line for line in failed)


@pytest.mark.parametrize("store", ["a parameter that hides the fixture"])
def test_a_test_has_its_own_store_whatever_its_parameters_are_called(store, tmp_path):
    assert Path(os.environ["TUNEFORK_STORE"]).parent == tmp_path.parent
