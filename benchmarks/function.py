"""How long a first and a second `check` take in one process, at the default level. It needs PyTorch.

    python benchmarks/function.py

On a GPU it checks the Triton wrapper of the tests, whose kernels the first check leaves compiled. Elsewhere
it checks `torch.matmul`.
"""

import runpy
import time
from pathlib import Path

import torch

from muster_sweep import check

GPU_TESTS = Path(__file__).parents[1] / "tests" / "orchestrator" / "functions" / "test_on_gpu.py"

if __name__ == "__main__":
    has_gpu = torch.cuda.is_available()
    function = runpy.run_path(str(GPU_TESTS))["wrapper"]() if has_gpu else torch.matmul
    dtype = "f16" if has_gpu else "f32"
    for which in ("first", "second"):
        start = time.perf_counter()
        result = check(function, arrays="torch", a=f"{dtype}:row", b=f"{dtype}:col", out=f"{dtype}:row")
        print(f"{which}: {time.perf_counter() - start:.1f} s for {result.cases} cases on {result.device}")
