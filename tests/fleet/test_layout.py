"""Layouts, lazy parameters and the mesh."""

import numpy as np
import pytest
from checks import assert_close
from ranks import on_ranks

import paddle_dist as paddle
from paddle_dist import nn
from paddle_dist.distributed.gathering import gather_whole
from paddle_dist.distributed.mesh import Mesh, even_part
from paddle_dist.nn import lazy


def make_model():
    paddle.seed(3)
    model = nn.Sequential(nn.Embedding(7, 6), nn.Linear(6, 12), nn.LayerNorm(12), nn.Linear(12, 5))
    nn.initializer.TruncatedNormal()(model[1].weight)
    model[1].bias.normal_()
    model[3].bias.set_value(np.arange(5.0))
    return model


def arrays_of(state):
    return {name: value.numpy() for name, value in state.items()}


def test_lazy_parameters_have_no_memory_and_then_the_eager_values(device):
    expected, next_draw = arrays_of(make_model().state_dict()), nn.Linear(2, 2).weight
    with paddle.LazyGuard():
        model = make_model()
    assert model[0].weight._shape_only
    for parameter in reversed(model.parameters()):
        parameter.initialize()
    np.testing.assert_equal(arrays_of(model.state_dict()), expected)
    assert_close(nn.Linear(2, 2).weight, next_draw)


def test_a_lost_write_to_a_lazy_parameter_is_reported():
    with paddle.LazyGuard():
        layer = nn.Linear(2, 2)
    with paddle.no_grad():
        layer.weight.multiply_(2)
    with pytest.raises(RuntimeError, match="changed in place"):
        layer.weight.initialize()


def split_twice(guarded):
    mesh = Mesh({"sharding": 2, "mp": 2})
    with paddle.LazyGuard() if guarded else paddle.no_grad():
        model = make_model()
    for parameter in model.parameters():
        # Two pieces of the last axis, as of a fused projection, and then rows, which may cut through them.
        half = parameter.shape[-1] // 2
        halves = range(half), range(half, parameter.shape[-1])
        parts = [even_part(len(span), 2, mesh.index("mp")) for span in halves]
        keep = [span[part.start : part.stop] for span, part in zip(halves, parts, strict=True)]
        lazy.restrict(parameter, mesh.layout(parameter).cut(-1, keep, "mp"))
        rows = even_part(parameter.shape[0], 2, mesh.index("sharding"))
        lazy.restrict(parameter, parameter.layout.cut(0, [rows], "sharding"))
        parameter.initialize()
    held = sum(parameter.size for parameter in model.parameters())
    first = arrays_of(gather_whole(model.state_dict(), mesh))
    model.set_state_dict({name: 2 * array for name, array in first.items()})
    return held, first, arrays_of(gather_whole(model.state_dict(), mesh))


@pytest.mark.parametrize("guarded", [False, True])
def test_parts_add_up_to_one_processs_parameters_and_take_whole_values(guarded, device):
    expected = arrays_of(make_model().state_dict())
    results = on_ranks(4, split_twice, guarded)
    assert sum(held for held, _, _ in results) == sum(array.size for array in expected.values())
    for _, first, doubled in results:
        np.testing.assert_equal(first, expected)
        np.testing.assert_equal(doubled, {name: 2 * array for name, array in expected.items()})


def groups_of_mesh():
    mesh = Mesh({"dp": 2, "mp": 2})
    return mesh.group("dp").ranks, mesh.group("mp").ranks, mesh.total(paddle.ones([])).item()


def test_the_last_axis_changes_fastest(device):
    assert on_ranks(4, groups_of_mesh)[1] == ([1, 3], [0, 1], 4)
