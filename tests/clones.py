"""Copies of the repository, in which DVC runs as it does for users."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}
RECORD_IMPORTS = """
import json, os, runpy, sys
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
files = {name: vars(module).get("__file__") for name, module in sys.modules.items()}
print("imports:", json.dumps(files))
"""


def run_command(directory, *command, succeeds=True, **environment):
    """Assert whether `command` succeeds, and return its stdout and stderr."""
    process = subprocess.run(
        command, cwd=directory, env=ENVIRONMENT | environment, capture_output=True, text=True
    )
    assert (process.returncode == 0) == succeeds, process.stdout + process.stderr
    return process.stdout + process.stderr


def parse_executed_stages(output):
    return re.findall(r"Running stage '(?:.*:)?(.+)'", output)


def copy_repository(directory, *excluded_patterns):
    """Copy the repository without its results, and with its compiled kernels to save a minute.

    Another test process may be writing a kernel to one of numba's temporary files.
    """
    for name in ("src", "pipeline", "requirements", "examples"):
        ignored = shutil.ignore_patterns("dvc.lock", "inputs.txt", "*.tmp.*", *excluded_patterns)
        shutil.copytree(ROOT / name, directory / name, ignore=ignored)
    (directory / ".dvc").mkdir()
    files = "dvc.yaml params.yaml README.md .gitignore .dvcignore .dvc/config .dvc/.gitignore"
    for name in files.split():
        shutil.copy(ROOT / name, directory / name)
    init_repository(directory)


def init_repository(directory):
    run_command(directory, "git", "init", "-q", "--initial-branch=main")
    run_command(directory, "git", "config", "user.name", "test")
    run_command(directory, "git", "config", "user.email", "test@example.invalid")


def commit_all(directory):
    run_command(directory, "git", "add", "-A")
    run_command(directory, "git", "commit", "-q", "--allow-empty", "--message=Change")


def find_imports(directory, script, *arguments):
    """Run `script`. Return the imported modules, and the files in `directory` among them."""
    output = run_command(directory, "python", "-c", RECORD_IMPORTS, script, *arguments)
    files = json.loads(re.search("^imports: (.*)", output, re.MULTILINE)[1])
    paths = (Path(file) for file in files.values() if file)
    return set(files), {p.relative_to(directory) for p in paths if p.is_relative_to(directory)}


def find_undeclared_files(files, dependencies):
    """Return the `files` outside `dependencies`, except `__init__.py` above a dependency."""
    parents = {parent for path in dependencies for parent in Path(path).parents}
    return {
        file.as_posix()
        for file in files
        if not any(map(file.is_relative_to, dependencies))
        and not (file.name == "__init__.py" and file.parent in parents)
    }
