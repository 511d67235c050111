"""The result handlers that ship with tunefork: they show a search as it runs, and print or save its result.

Read `table.py` first, as it is the simplest. `progress.py` follows a search, `files.py` saves JSON and CSV, and
`baseline.py` ranks against the baseline, which is the config to beat. `output.py` prints for `table` and `baseline`.
"""

from tunefork import Handler, hookimpl

from .baseline import Baseline
from .files import Csv, Json
from .progress import Progress
from .table import Table


@hookimpl
def tunefork_handlers() -> dict[str, type[Handler]]:
    return {"baseline": Baseline, "csv": Csv, "json": Json, "progress": Progress, "table": Table}
