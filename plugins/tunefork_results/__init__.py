"""Result handlers."""

from tunefork import Handler, hookimpl

from .baseline import Baseline
from .files import Csv, Json
from .progress import Progress
from .table import Table


@hookimpl
def tunefork_handlers() -> dict[str, type[Handler]]:
    return {"baseline": Baseline, "csv": Csv, "json": Json, "progress": Progress, "table": Table}
