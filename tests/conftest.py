import os

import pytest
import torch

# Without a GPU, Triton's interpreter runs the kernels. It must be chosen before they are imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

SLOWEST_FILES = {"test_pipeline.py", "test_workers.py", "test_runs.py", "test_contract.py"}


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that parallel workers finish together."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
