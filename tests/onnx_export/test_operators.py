"""Single calls, views and dynamic sizes, against what the same code gives eagerly."""

import numpy as np
import pytest
from onnx_runs import Exported
from op_table import every_row
from random_views import random_view
from scipy import special

import paddle_dist as paddle
from paddle_dist.nn import functional as F
from paddle_dist.program.tracing import TraceError
from paddle_dist.vision import ops

_REFUSED = """as_complex bincount combinations complex cov erfinv frexp gammainc gammaincc
histogram histogram_bin_edges histogramdd i0 i0e i1 i1e inverse max_pool2d polygamma stft view_as_complex"""


def test_each_op_of_the_table_agrees_or_is_known_to_be_refused(tmp_path):
    agreed = 0
    for row in {row.name: row for row in every_row() if "float32" in row.dtypes}.values():
        inputs = row.draw(np.random.default_rng(1), "float32")
        if not inputs or any(x.dtype.is_complex for x in inputs) or row.name.startswith("fft."):
            continue
        try:
            Exported(lambda *xs, row=row: row.apply(row.function, xs), tmp_path, *inputs).check(*inputs)
            agreed += 1
        except TraceError:
            name = row.name.rpartition(".")[2]
            assert hasattr(paddle.linalg, name) or name in _REFUSED.split(), name
        except Exception as error:
            error.add_note(row.name)
            raise
    assert agreed > 330


def in_windows(x):
    x = F.pad(x, [0, -x.shape[3] % 4, 0, -x.shape[2] % 4])
    batch, channels, height, width = x.shape
    cut = paddle.roll(x, (-1, -2), (2, 3)).reshape([batch, channels, height // 4, 4, width // 4, 4])
    return cut.transpose([0, 2, 4, 3, 5, 1]).reshape([-1, 16, channels])


def written_through_views(x):
    y = x * 1
    plane, turned = y[:, 1], y.transpose([0, 1, 3, 2])
    y[:, :2] += 1
    turned[..., 0] = 5
    plane.scale_(2.0)
    y[y > 2] = 0
    y[x[:, 0, 0, 0] < 0, 0] = 7  # No traced input has such a row.
    y.reshape([-1])[0] = 3
    y[:, ::2, 1:] *= 2
    y[:, [3, 0], -1] = x[:, :2, 0]
    paddle.add(plane, x[:, 0], out=y[:, 2])
    F.relu_(y.unsqueeze_(0))
    return y, plane, turned, x


def convolutions(x):
    weight = paddle.arange(72.0).reshape([4, 2, 3, 3]).sin()
    doubled = [x.shape[2] * 2, x.shape[3] * 2]
    return F.conv2d(x, weight, None, 2, "SAME", groups=2), F.conv2d_transpose(
        x, weight, None, 2, 1, output_size=doubled
    )


def pools(x):
    return [
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.max_pool2d(x, 2, 2, "SAME"),
        F.max_pool2d(x, 2, return_mask=True),
        *(F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=exclusive) for exclusive in (False, True)),
        F.adaptive_avg_pool2d(x, 3),
        F.adaptive_max_pool2d(x, (2, None), True),
    ]


def resized(x):
    modes = "nearest", "bilinear", "bicubic", "area"
    scaled = [F.interpolate(x, scale_factor=factor, mode=mode) for factor in (3, 1.5, 0.7, 1.1) for mode in modes]
    return scaled, [F.interpolate(x[:, :, ::2, ::2], paddle.shape(x)[2:], mode=mode) for mode in modes]


def made_from_sizes(x):
    height, width = x.shape[2:]
    return [
        paddle.arange(1, width, 2, "float32"),
        paddle.linspace(0, 1, height),
        paddle.triu(paddle.full([height, width], -1e4), width - height),
        paddle.zeros(paddle.shape(x)) + x.size / height**0.5,
        x[:, :, : int(height * 0.5)],
        (paddle.ones([int(width)]) * x).flatten(2),
        x.narrow(2, 1, height - 2),
        x.topk(width // 2),
        x.split([width - 2, 2], 3),
        x.diagonal(1, 2, 3),
        F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], x.shape)),
        height,
    ]


def sized_by_the_data(x):
    repeated = x.repeat_interleave(x.argmax(1)[:, 0, 0], 0)
    return x[x > 0], paddle.nonzero(x > 1), x[x[:, 0, 0, 0] > 100], paddle.unique((x * 2).astype("int64")), repeated


def others(x):
    padded = [F.pad(x, [1, 2, -1, 1], mode) for mode in ("constant", "reflect", "replicate", "circular")]
    products = paddle.einsum("bchw,bdhw->bcd", x, x), paddle.einsum("...hw,...hv", x, x[:, :1])
    products += paddle.tensordot(x, x[0], [[1, 3], [0, 2]]), paddle.cdist(x, x[:1] + 1)
    return padded, products, F.group_norm(x, 2), F.layer_norm(x, x.shape[2:]), F.pixel_shuffle(x, 2), F.unfold(x, 3)


def branches(x):
    return x * 2 if len(x) == 1 else x + 1 if x.shape[2] > 6 else x - 1


DYNAMIC = [in_windows, written_through_views, convolutions, pools, resized, made_from_sizes, sized_by_the_data, others]


@pytest.mark.parametrize("function", [*DYNAMIC, branches], ids=lambda function: function.__name__)
def test_dynamic_sizes(function, tmp_path):
    Exported(function, tmp_path, [None, 4, None, None]).check([2, 4, 8, 6]).check([1, 4, 13, 9]).check([3, 4, 5, 7])


@pytest.mark.parametrize("seed", range(20))
def test_a_write_through_one_view_shows_in_the_others(seed, tmp_path):
    def function(x):
        rng, views = np.random.default_rng(seed), [x * 1]
        for _ in range(6):
            base = views[rng.integers(len(views))]
            views.append(random_view(rng, base.shape)(base))
            views[rng.integers(len(views))].scale_(2.0, 1.0)
        return views

    Exported(function, tmp_path, [4, 6, 3]).check([4, 6, 3])


def test_boxes(tmp_path):
    def function(x, boxes, scores, labels):
        kept = ops.nms(boxes, 0.2, scores, labels, [0, 2], top_k=12)
        pooled = ops.roi_align(x, boxes[:3], paddle.to_tensor([1, 2], "int32"), (2, 3), 0.5)
        return kept, ops.nms(boxes[scores > 0.5], 0.3), pooled

    labels = paddle.static.InputSpec([None], "int64")
    exported, rng = Exported(function, tmp_path, [2, 3, 8, 8], [None, 4], [None], labels), np.random.default_rng(0)
    for count in 5, 60:
        corners = rng.uniform(1, 6, [count, 2, 2]).cumsum(1).reshape(count, 4).astype("float32")
        exported.check([2, 3, 8, 8], corners, rng.random(count, np.float32), rng.integers(0, 3, count))


def test_draws_are_made_by_the_runtime(tmp_path):
    exported = Exported(lambda x: (paddle.randn_like(x), paddle.randn(x.shape), paddle.rand([500])), tmp_path, [None])
    (first, second, uniform), (again, *_) = exported([5000]), exported([5000])
    np.testing.assert_allclose([first.mean(), first.std(), uniform.mean()], [0, 1, 0.5], atol=0.1)
    assert abs(np.corrcoef([first, second, again]) - np.eye(3)).max() < 0.1


def test_message_passing(tmp_path):
    def function(x, y, sources, targets):
        pools = [paddle.geometric.send_u_recv(x, sources, targets, how) for how in ("sum", "mean", "max", "min")]
        pairs = [paddle.geometric.send_uv(x, x, sources, targets, how) for how in ("add", "mul")]
        return pools, pairs, paddle.geometric.send_ue_recv(x, y, sources, targets, "mul")

    ends = paddle.static.InputSpec([None], "int64")
    exported = Exported(function, tmp_path, [None, 3], [None, 1], ends, ends)
    exported.check([12, 3], [20, 1], *np.random.default_rng(0).integers(0, 10, [2, 20]))


def test_the_gamma_functions_hold_on_both_sides_of_zero_and_in_distributions(tmp_path):
    x = np.concatenate([np.logspace(-30, 30, 21), np.linspace(-9.9, 9.9, 34), [0, -1, -4]])
    got = Exported(lambda x: (paddle.lgamma(x), paddle.digamma(x)), tmp_path, paddle.to_tensor(x))(x)
    for result, wanted in zip(got, (special.gammaln(x), special.digamma(x)), strict=True):
        np.testing.assert_allclose(result, wanted, 1e-12, 1e-12)

    def of_beta(a, b):
        beta = paddle.distribution.Beta(a.exp(), b.exp())
        return beta.entropy(), beta.log_prob(a.sigmoid())

    Exported(of_beta, tmp_path, [None, 3], [None, 3]).check([4, 3], [4, 3])
