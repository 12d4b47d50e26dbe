"""DataParallel on nodes that Ray has placed."""

import pytest
from launching import THROUGH_RAY, Launched

pytest.importorskip("ray")

SCRIPT = """
    import paddle_dist as paddle

    layer = paddle.nn.Linear(1, 1)
    model = paddle.DataParallel(layer)
    for step in range(3):
        if (rank, step) == (1, 2):
            raise ZeroDivisionError("the real cause")
        model(paddle.full([1, 1], rank + 1.0)).sum().backward()
        print(layer.weight.grad.item())
"""


def test_gradients_cross_nodes_and_a_rank_that_raises_takes_the_blame(tmp_path):
    job = Launched(tmp_path, SCRIPT, THROUGH_RAY, env={"CUDA_VISIBLE_DEVICES": "", "RAY_ADDRESS": None})
    try:
        job.finish(1)
    finally:
        job.process.kill()
    assert job.lines(0) == job.lines(1) == ["1.5", "3.0"]
    assert job.verdict.startswith("rank 1") and job.verdict.rstrip().endswith("ZeroDivisionError: the real cause")
