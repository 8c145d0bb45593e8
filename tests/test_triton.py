import os
import subprocess
import sys
from pathlib import Path

from tests.backends import TRITON_MARKS

pytestmark = TRITON_MARKS


def test_the_kernels_compile_for_an_h100(tmp_path):
    """The interpreter accepts code that the compiler does not."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-P", Path(__file__).with_name("compile_kernels.py")]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, len(result.stdout.split())) == (0, 9), result.stderr
