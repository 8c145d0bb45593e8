"""Run uv on the package index that pip is configured with: `python pipeline/run_uv.py ARG...`.

uv reads neither pip's configuration files nor its environment variables. `extra-index-url` is not
passed on: pip merges the files of a release across indexes, but uv takes them from one index, so an
extra index with another platform's wheel would hide the right one.
"""

import ast
import os
import subprocess
import sys

UV_VARIABLES = {"index-url": "UV_INDEX_URL", "cert": "SSL_CERT_FILE"}
PIP_SECTIONS = ("global", "install", ":env:")
"""In order of increasing precedence."""


def translate_pip_config(listing: str) -> dict[str, str]:
    """Return uv's environment variables for the output of `pip config list`."""
    options = dict(line.partition("=")[::2] for line in listing.splitlines())
    return {
        variable: ast.literal_eval(options[key])
        for section in PIP_SECTIONS
        for option, variable in UV_VARIABLES.items()
        if (key := f"{section}.{option}") in options
    }


if __name__ == "__main__":
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    environment = translate_pip_config(listing) | dict(os.environ)
    os.execve(sys.executable, [sys.executable, "-m", "uv", *sys.argv[1:]], environment)
