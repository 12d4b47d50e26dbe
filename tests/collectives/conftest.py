import pytest

from paddle_dist import _core


@pytest.fixture(params=["cpu", *["gpu"] * bool(getattr(_core, "gpu_count", int)())])
def device(request):
    return request.param
