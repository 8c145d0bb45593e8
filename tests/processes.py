"""Running Python programs in subprocesses."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import socialrec

ROOT = Path(__file__).parents[1]
PACKAGE = Path(socialrec.__file__).parent


def start_python(source, *arguments, **environment):
    """Start `source` with piped output. An environment variable set to None is removed."""
    merged = os.environ | {"PYTHONPATH": PACKAGE.parent} | environment
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(source, *arguments, expected_code=0, **environment):
    """Return the standard output and standard error of `source`, after checking its exit code."""
    with start_python(source, *arguments, **environment) as process:
        try:
            output, errors = process.communicate(timeout=300)
        finally:
            process.kill()
    assert process.returncode == expected_code, errors
    return output, errors


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
