"""The setup of a process that socialrec owns: logging, error messages and OpenMP's defaults."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from socialrec.core.errors import SocialrecError
from socialrec.core.memory import describe_allocation_failure

OPENMP_SPIN_COUNT = 1000
"""How often an idle GNU OpenMP thread polls before it sleeps.

The default of 300,000 occupies a core for milliseconds, while a concurrent run waits for it.
"""


@contextmanager
def configure_console(quiet: bool = False) -> Iterator[None]:
    """Show progress on standard error, and turn an expected error into one line and exit code 1.

    Enter it before importing torch, since OpenMP reads its environment when it is loaded.
    """
    log, handler = logging.getLogger("socialrec"), logging.StreamHandler(sys.stderr)
    with ExitStack() as stack:
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        log.setLevel(logging.WARNING if quiet else logging.INFO)
        stack.callback(log.setLevel, logging.NOTSET)
        if not os.environ.keys() & {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}:
            os.environ["GOMP_SPINCOUNT"] = str(OPENMP_SPIN_COUNT)
            stack.callback(os.environ.pop, "GOMP_SPINCOUNT", None)
        try:
            yield
        except BrokenPipeError:
            sys.exit(141)  # the reader of standard output, such as `head`, has exited
        except KeyboardInterrupt:
            sys.exit(130)
        except BaseException as error:  # a panic in polars is not an Exception
            if isinstance(error, SystemExit) or not (message := _describe_error(error)):
                raise
            sys.exit(f"socialrec: error: {message}")


def _describe_error(error: BaseException) -> str | None:
    """Return the message for bad input or an exhausted resource, and None for a bug."""
    is_expected = isinstance(error, SocialrecError | OSError)
    return describe_allocation_failure(error) or (str(error) if is_expected else None)
