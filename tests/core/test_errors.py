import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("set_up", "printed"),
    [
        ("logging.basicConfig(format='%(name)s says %(message)s')", "tunefork says 100% of a fault\n"),
        ("logging.getLogger('tunefork').addHandler(logging.NullHandler())", ""),
        ("assert not logging.getLogger('tunefork').hasHandlers()", "tunefork: 100% of a fault\n"),
        ("logging.getLogger('tunefork').setLevel(logging.ERROR)", ""),
    ],
)
def test_a_warning_names_tunefork_unless_the_program_handles_it(set_up, printed):
    program = f"import logging, tunefork.kit\n{set_up}\ntunefork.kit.warn_once('100% of a fault')"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == printed
