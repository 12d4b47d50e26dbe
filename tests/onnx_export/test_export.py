"""The call itself: its files, names, options and refusals."""

import inspect

import numpy as np
import onnx
import pytest
from onnx_runs import Exported

import paddle_dist as paddle
from paddle_dist import nn
from paddle_dist.onnx import writing
from paddle_dist.static import InputSpec


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.dropout = nn.Linear(200, 100), nn.BatchNorm1D(100), nn.Dropout()

    def forward(self, x, scale=1.0):
        y = self.dropout(self.norm(self.linear(x))) * scale
        return {"scores": y, "best": y.max(1), "none": None, "pair": (y, x)}


def line_of(function):
    return rf"test_export\.py:{inspect.getsourcelines(function)[1] + 1}"


def test_names_and_modes(tmp_path):
    net = Net()
    paddle.onnx.export(net, tmp_path / "new" / "net", [InputSpec([None, 200], name="features"), 3.0])
    model = onnx.load(tmp_path / "new" / "net.onnx")
    assert net.training and model.opset_import[0].version == 17
    assert [x.name for x in model.graph.input] == ["features"]
    assert [x.name for x in model.graph.output] == ["scores", "best", "pair_0", "pair_1"]
    assert [size.dim_param or size.dim_value for size in model.graph.output[0].type.tensor_type.shape.dim] == [
        "features_dim0",
        100,
    ]
    assert set(net.state_dict()) <= {x.name for x in model.graph.initializer}
    Exported(net, tmp_path, [None, 200]).check([1, 200]).check([9, 200])


def test_the_inputs_come_from_to_static_or_an_example(tmp_path):
    paddle.onnx.export(paddle.jit.to_static(nn.Linear(3, 2), [InputSpec([None, 3])]), tmp_path / "a.onnx")
    assert onnx.load(tmp_path / "a.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param
    Exported(nn.Linear(3, 2), tmp_path, paddle.ones([5, 3])).check([5, 3])


def test_large_weights_go_to_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "INLINE_BYTES", 1000)
    Exported(nn.Sequential(nn.Linear(200, 100), nn.Linear(100, 300)), tmp_path, [None, 200]).check([2, 200])
    assert (tmp_path / "model.onnx").stat().st_size < 5000 < 200_000 < (tmp_path / "model.onnx.data").stat().st_size


def test_an_opset_is_kept_to_and_the_default_rises(tmp_path):
    def flags(x):
        return x & 5

    spec = InputSpec([None], "int32")
    with pytest.raises(ValueError, match=rf"{line_of(flags)}: bitwise_and .* needs opset_version=18"):
        paddle.onnx.export(flags, tmp_path / "model", [spec], opset_version=13)
    assert not list(tmp_path.iterdir())
    assert (
        onnx.load(Exported(flags, tmp_path, spec).check(np.arange(9, dtype="int32")).file).opset_import[0].version == 18
    )


def test_what_onnx_cannot_do_is_refused_with_its_line(tmp_path):
    steps = paddle.zeros([])

    def special(x):
        return paddle.i0(x)

    def counting(x):
        return x + steps.add_(paddle.ones([]))

    def choosing(x):
        return x if x.sum() > 0 else -x

    for function, reason in (
        (special, "i0 cannot be"),
        (counting, "add_ .* keeps no state"),
        (choosing, "Python reads"),
    ):
        with pytest.raises(ValueError, match=f"{line_of(function)}: {reason}"):
            paddle.onnx.export(function, tmp_path / "model", [InputSpec([None])])
    assert steps == 0
    # On weights alone, any call is computed at export.
    Exported(lambda x: x * paddle.lgamma(steps + 5), tmp_path, [None]).check([3])


def test_a_run_fails_where_squeeze_would_give_other_axes(tmp_path):
    def squeezed(x):
        return x.squeeze()

    exported = Exported(squeezed, tmp_path, [None, 3, 1]).check([2, 3, 1])
    with pytest.raises(Exception, match=rf"{line_of(squeezed)}: squeeze\(\) kept the dynamic axis 0"):
        exported([1, 3, 1])


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("folder/", {}, "names no file"),
        ("model", {"opset_version": 10}, "opset_version=10 must be from 11"),
        ("model", {"output_spec": [1]}, "output_spec.*not supported"),
        ("model", {"input_spec": None}, "nothing tells what the inputs are"),
    ],
)
def test_bad_arguments(path, options, message, tmp_path):
    with pytest.raises(ValueError, match=f"onnx.export: .*{message}"):
        paddle.onnx.export(nn.ReLU(), f"{tmp_path}/{path}", **{"input_spec": [InputSpec([2])]} | options)
