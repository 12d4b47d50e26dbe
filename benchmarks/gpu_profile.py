"""Prints the GPU time of each kernel in a step of run_paddle.py, whose arguments it takes.

    python benchmarks/gpu_profile.py gpt2 --device gpu

PyTorch's profiler does the measuring: it sees every kernel of the process, whoever launched it.
"""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import workloads as w
from torch.profiler import ProfilerActivity, profile

STEPS = 5
measure = w.measure


def measure_and_profile(step: Callable[[], object], wait: Callable[[], object], *rest: Any) -> dict[str, float]:
    figures = measure(step, wait, *rest)
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(STEPS):
            step()
        wait()
    kernels = [(row.device_time_total / STEPS, row.count / STEPS, row.key) for row in profiler.key_averages()]
    kernels = sorted((kernel for kernel in kernels if kernel[0] > 0), reverse=True)
    total = sum(kernel[0] for kernel in kernels), sum(kernel[1] for kernel in kernels), "all kernels"
    print(f"{'us a step':>10}{'calls':>7}{'us a call':>11}")
    for microseconds, calls, name in [total, *kernels]:
        print(f"{microseconds:10.0f}{calls:7.0f}{microseconds / calls:11.1f}  {name[:100]}")
    return figures


if __name__ == "__main__":
    with patch.object(w, "measure", measure_and_profile):
        runpy.run_path(str(Path(__file__).with_name("run_paddle.py")), run_name="__main__")
