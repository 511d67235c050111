"""Wraps every call into Optuna, to keep it quiet and to explain a missing package."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator

from optuna.exceptions import ExperimentalWarning

from tunefork import UsageError

# The level and the filters belong to the process, so two runs that overlapped would restore each other's.
_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def calling_optuna() -> Iterator[None]:
    """Quiet, unless the user has asked Optuna for debug output. Never yield a config from inside it."""
    logger = logging.getLogger("optuna")
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        level = logger.level
        if not logger.isEnabledFor(logging.DEBUG):
            logger.setLevel(logging.ERROR)
            warnings.simplefilter("ignore", ExperimentalWarning)
            warnings.simplefilter("ignore", UserWarning)
        try:
            yield
        except ImportError as error:
            raise UsageError(f"the sampler needs a package that is not installed: {error}") from error
        finally:
            logger.setLevel(level)
