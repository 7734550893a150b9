"""Training on CUDA must not need a C compiler, which a slim image or machine lacks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

COUNT_OVERRIDES = """
import pipeline
from torch._native import registry
print(sum(operation == "bmm" for operation, _ in registry._graphs))
"""


@pytest.mark.slow
def test_no_matrix_product_is_sent_to_triton():
    """PyTorch lists the operations that it overrides with Triton's, even where there is no GPU."""
    pytest.importorskip("torch._native")
    environment = {k: v for k, v in os.environ.items() if k != "TORCH_DISABLE_NATIVE_JIT"}
    words = sys.executable, "-c", COUNT_OVERRIDES
    assert int(subprocess.check_output(words, env=environment, cwd=Path(__file__).parents[3])) == 0
