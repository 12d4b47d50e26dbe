"""The float32 rate of NumPy's BLAS on all cores: what sets a training step's floor on a CPU."""

import timeit

import workloads as w

SIZE = 2048
matrix = w.random("matrix", SIZE, SIZE)
seconds = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=10))
w.report({"flops_per_ms": 2 * SIZE**3 / seconds / 1e3})
