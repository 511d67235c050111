import re
import shlex
from itertools import pairwise
from pathlib import Path

import tunefork

README = (Path(__file__).parents[1] / "README.md").read_text()


def test_the_python_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(example, names := {})
    assert names["result"].strategy == "Optuna"


def test_the_commands_spell_strategies_that_work(tune):
    words = shlex.split(" ".join(re.findall(r"^tunefork .*", README, re.MULTILINE)))
    spellings = {value for flag, value in pairwise(words) if flag == "--strategy" and value.startswith("optuna")}
    assert [len(tune(tunefork.lookup(tunefork.Strategy, each), max_trials=3).trials) for each in spellings] == [3] * 3
