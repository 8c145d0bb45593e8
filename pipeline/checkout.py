"""The paths of the checkout that a stage runs in. Import this module before `socialrec`."""

import os
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORKSPACE_ROOT = Path(os.environ.get("DVC_ROOT", ROOT))
"""The original checkout. With `--temp` or `--queue`, `ROOT` is a temporary copy of it."""
WORK_DIRECTORY = WORKSPACE_ROOT / ".work"
MODEL_DIRECTORIES = ROOT, ROOT / "examples"
"""Where `model.name=module:Class` finds a module that is not installed."""


def configure_import_path() -> None:
    """Give this checkout's `socialrec` precedence over the installed one."""
    sys.path.insert(0, str(ROOT / "src"))
    sys.path.extend(map(str, MODEL_DIRECTORIES))


def copy_kernel_caches() -> None:
    """Reuse the workspace's compiled kernels. Numba ignores those whose source has changed."""
    for cache in (WORKSPACE_ROOT / "src").rglob("__pycache__"):
        destination = ROOT / cache.relative_to(WORKSPACE_ROOT)
        if not destination.exists() and destination.parent.exists():
            shutil.copytree(cache, destination, ignore=shutil.ignore_patterns("*.pyc"))


configure_import_path()
copy_kernel_caches()
