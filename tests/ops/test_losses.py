import itertools

import numpy as np
import pytest
from checks import assert_close, check_gradients
from op_table import In, Row, given, indices, table
from scipy import special, stats

import paddle_dist as paddle
import paddle_dist.nn.functional as F
from paddle_dist import _core, nn

X, CHANCES = In([5, 4]), In([5, 4], 0.1, 0.9)
SOFT = given(np.random.default_rng(0).dirichlet(np.ones(4), 5).astype("float32"))
SIGNS = given(np.float32([[1, -1, -1, 1]] * 5))
WEIGHT = given(np.float32([0.5, 1, 2, 1.5]))
REDUCTIONS = itertools.cycle([("none", lambda x: x), ("mean", np.mean), ("sum", np.sum)])


def row(name, *args, **kwargs):
    return Row(f"nn.functional.{name}", *args, **kwargs)


def reducing(name, each, *args, **kwargs):
    """A row for a function of each element's loss, under one of the reductions."""
    reduction, reduce = next(REDUCTIONS)
    return row(name, lambda *args, reduction, **more: reduce(each(*args, **more)), *args, reduction=reduction, **kwargs)


def bce(p, y, positives=1):
    return -positives * y * np.log(p) - (1 - y) * np.log(1 - p)


def focal(x, y, normalizer, alpha, gamma):
    p = special.expit(x)
    return (alpha * y + (1 - alpha) * (1 - y)) * (1 - p * y - (1 - p) * (1 - y)) ** gamma * bce(p, y) / normalizer


def nll(logs, label, weight=None, ignore_index=-100, reduction="mean", axis=1, label_smoothing=0):
    logs, counted = np.moveaxis(logs, axis, -1), label != ignore_index
    target = np.eye(logs.shape[-1])[label * counted] * (1 - label_smoothing) + label_smoothing / logs.shape[-1]
    weights = counted * (1 if weight is None else target @ weight)
    losses = -(target * logs).sum(-1) * weights
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}[reduction]


def entropy(x, *args, axis=-1, use_softmax=True, **kwargs):
    return nll(special.log_softmax(x, axis) if use_softmax else np.log(x), *args, axis=axis, **kwargs)


def triplets(a, p, n, margin, order, epsilon, swap):
    near, far, other = (np.linalg.norm(x - y + epsilon, order, -1) for x, y in [(a, p), (a, n), (p, n)])
    return np.maximum(near - (np.minimum(far, other) if swap else far) + margin, 0)


def cosine_embedding(a, b, label, margin):
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return np.where(label == 1, 1 - cosines, np.maximum(cosines - margin, 0))


def multi_margin(xs, labels, p, margin, weight):
    pairs = zip(xs, labels, strict=True)
    return np.array([weight[y] * (np.maximum(margin - x[y] + np.delete(x, y), 0) ** p).sum() / 4 for x, y in pairs])


def multi_label_margin(xs, labels):
    lists = [list(itertools.takewhile(lambda y: y >= 0, label)) for label in labels]
    pairs = zip(xs, lists, strict=True)
    return np.array([sum(max(1 - x[y] + x[i], 0) for y in ys for i in range(4) if i not in ys) / 4 for x, ys in pairs])


def npair(a, p, labels, l2):
    alike = labels[:, None] == labels
    losses = -(alike / alike.sum(1, keepdims=True) * special.log_softmax(a @ p.T, 1)).sum(1)
    return losses.mean() + l2 / 4 * ((a**2).sum(1).mean() + (p**2).sum(1).mean())


def dice(x, label):
    hot = np.eye(x.shape[-1])[label[..., 0]]
    return np.mean(1 - 2 * (x * hot).sum((1, 2)) / ((x + hot).sum((1, 2)) + 1e-5))


def arcface(x, label, m1, m2, m3, scale, **_):
    lowered = np.where(np.eye(4)[label], np.cos(m1 * np.arccos(x) + m2) - m3, x)
    return entropy(scale * lowered, label)


def tree(xs, labels, classes, weight, bias):
    def one(x, node):
        steps = []
        while node > 1:
            node, turn = divmod(node, 2)
            steps.append(bce(special.expit(x @ weight[node - 1] + bias[node - 1, 0]), turn))
        return sum(steps) + (3 - len(steps)) * np.log(2)

    return np.array([[one(x, label + classes)] for x, label in zip(xs, labels, strict=True)])


def adaptive(x, label, head, tails, cutoffs, bias):
    first = special.log_softmax(x @ head + bias, 1)
    rest = [first[:, [2 + at]] + special.log_softmax(x @ a @ b, 1) for at, (a, b) in enumerate(tails)]
    chosen = np.concatenate([first[:, :2], *rest], 1)[range(len(x)), label]
    return chosen, -chosen.mean()


ROWS = [
    reducing("mse_loss", lambda x, y: (x - y) ** 2, X, In([4])),
    reducing("l1_loss", lambda x, y: abs(x - y), X, X),
    row("square_error_cost", lambda x, y: (x - y) ** 2, In(), In()),
    reducing("smooth_l1_loss", lambda x, y, delta: special.huber(delta, x - y), X, X, delta=0.7),
    reducing("smooth_l1_loss", lambda x, y, **_: special.huber(2, x - y) / 2, X, X, delta=2, is_huber=False),
    reducing("binary_cross_entropy", lambda p, y, w: bce(p, y) * w, CHANCES, SOFT, In([4])),
    reducing(
        "binary_cross_entropy_with_logits",
        lambda x, y, w, pos_weight: bce(special.expit(x), y, pos_weight) * w,
        *(X, SOFT, In([4])),
        pos_weight=In([4], 0.5, 2),
    ),
    row("log_loss", lambda p, y, e: -y * np.log(p + e) - (1 - y) * np.log(1 - p + e), CHANCES, SOFT, 0.1),
    *(reducing("sigmoid_focal_loss", focal, X, SOFT, In([1], 1, 2), 0.3, gamma) for gamma in (2, 0.5)),
    reducing("soft_margin_loss", lambda x, y: np.log1p(np.exp(-x * y)), X, SIGNS),
    reducing("multi_label_soft_margin_loss", lambda x, y, w: (bce(special.expit(x), y) * w).mean(1), X, SOFT, WEIGHT),
    reducing("kl_div", lambda x, y: special.rel_entr(y, np.exp(x)), X, given(np.float32([[0, 0.25, 0.75, 0]] * 5))),
    row("kl_div", lambda x, y, *_: (np.exp(y) * (y - x)).sum() / 5, X, SIGNS, "batchmean", True),
    reducing("poisson_nll_loss", lambda x, y: np.exp(x) - x * y, X, In([5, 4], 0, 3)),
    reducing(
        "poisson_nll_loss",
        lambda x, y, *_: x - y * np.log(x + 1e-8) + (y > 1) * (y * np.log(y) - y + np.log(2 * np.pi * y) / 2),
        *(CHANCES, In([5, 4], 0.2, 3), False, True),
    ),
    reducing(
        "gaussian_nll_loss", lambda x, y, v, _: -stats.norm.logpdf(y, x, v[:, None] ** 0.5), X, X, In([5], 0.5, 2), True
    ),
    reducing("margin_ranking_loss", lambda a, b, y, m: np.maximum(m - y * (a - b), 0), X, X, SIGNS, 0.3),
    reducing("hinge_embedding_loss", lambda x, y, m: np.where(y == 1, x, np.maximum(m - x, 0)), X, SIGNS, 0.5),
    reducing("cosine_embedding_loss", cosine_embedding, X, X, given([1, -1, -1, 1, -1]), -0.2),
    *(reducing("triplet_margin_loss", triplets, X, X, X, 0.8, p, 0.1, p == 2) for p in (1, 2)),
    reducing("triplet_margin_with_distance_loss", lambda *xs: triplets(*xs, 1, 2, 1e-6, False), X, X, X, slack=3),
    *(reducing("multi_margin_loss", multi_margin, X, indices([5], 4), p, 0.7, WEIGHT) for p in (1, 2)),
    reducing(
        "multi_label_margin_loss",
        multi_label_margin,
        *(X, given([[3, 0, -1, 1], [1, 1, -1, 9], [-1, 0, 0, 0], [0, 1, 2, 3], [2, -1, -1, -1]])),
    ),
    row("npair_loss", npair, X, X, given([0, 1, 1, 2, 0]), 0.1),
    row("dice_loss", dice, In([2, 3, 4], 0, 1), indices([2, 3, 1], 4)),
    row("nll_loss", nll, X, indices([5], 4)),
    *(row("nll_loss", nll, In([2, 4, 3, 2]), indices([2, 3, 2], 4), None, 1, each) for each in ("mean", "none")),
    *(row("nll_loss", nll, In([2, 4, 3, 2]), indices([2, 3, 2], 4), WEIGHT, 1, each) for each in ("mean", "none")),
    row("cross_entropy", entropy, In([2, 4, 5, 7]), indices([2, 5, 7], 4), ignore_index=1, axis=1),
    row("cross_entropy", entropy, In([2, 4, 18]), indices([2, 18], 4), WEIGHT, 1, "none", axis=1),
    row("cross_entropy", entropy, In([2, 4, 3]), indices([2, 3], 4), WEIGHT, 1, axis=1, label_smoothing=0.2),
    row("cross_entropy", entropy, CHANCES, indices([5], 4), None, 1, use_softmax=False, label_smoothing=0.2),
    row(
        "cross_entropy", lambda x, y, **_: -(y * special.log_softmax(x, 0)).sum() / 4, X, SOFT, soft_label=True, axis=0
    ),
    row(
        "softmax_with_cross_entropy",
        lambda x, y, **_: (entropy(x, y[:, 0], reduction="none")[:, None], special.softmax(x, 1)),
        *(X, indices([5, 1], 4)),
        return_softmax=True,
    ),
    row("margin_cross_entropy", arcface, In([5, 4], -0.9, 0.9), indices([5], 4), 1.1, 0.4, 0.1, 3.0, group=False),
    row("hsigmoid_loss", tree, X, given([0, 1, 2, 4, 5]), 6, In([5, 4]), In([5, 1])),
    row(
        "adaptive_log_softmax_with_loss",
        adaptive,
        *(X, given([0, 6, 2, 1, 5]), In([4, 4]), [[In([4, 2]), In([2, 3])], [In([4, 1]), In([1, 2])]], [2, 5, 7]),
        In([4]),
        static=False,
        slack=4,
    ),
]
test_row = table(ROWS)


def with_gradient(function, x, *args, **kwargs):
    x.stop_gradient = False
    result = function(x, *args, **kwargs)
    return result, paddle.grad(result.sum(), x)[0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("order", ["row-major", "channels last", "transposed"])
@pytest.mark.parametrize("shape", [(2, 19, 30, 41), (3, 40, 5, 7), (1, 300, 1, 17), (2, 1, 9, 9), (0, 3, 4, 4)])
def test_segmentation_logits_give_one_loss_in_any_memory_order(shape, order, dtype, device):
    rng = np.random.default_rng(0)
    values = paddle.to_tensor(rng.normal(0, 5, shape), dtype).numpy().astype("float64")
    label = np.where(rng.random(values[:, 0].shape) < 0.2, 1000, rng.integers(0, shape[1], values[:, 0].shape))
    ignored = (label == 1000)[:, None]
    x = paddle.to_tensor(np.where(ignored, np.nan, values), dtype)
    if order != "row-major":
        x = _core.channels_to_last(x)
        x = _core.channels_to_first(x) if order == "channels last" else x.transpose([0, 3, 1, 2])
    losses, grad = with_gradient(F.cross_entropy, x, paddle.to_tensor(label), None, 1000, "none", axis=1)
    with np.errstate(invalid="ignore"):
        assert_close(losses, entropy(values, label, None, 1000, "none", axis=1))
    hot = label[:, None] == np.arange(shape[1])[:, None, None]
    assert_close(grad, np.where(ignored, 0, special.softmax(values, 1) - hot))


@pytest.mark.parametrize(
    ("function", "x", "label", "losses", "slopes"),
    [
        (F.binary_cross_entropy_with_logits, [-1e4, 1e4, np.inf, 3], [1, 0, 1, -100], [1e4, 1e4, 0, 0], [-1, 1, 0, 0]),
        (F.binary_cross_entropy, [0, 1, 0, 1], [0, 1, 1, 0], [0, 0, 100, 100], [0, 0, -1e12, 1e12]),
        (F.soft_margin_loss, [-1e4, 1e4], [1, 1], [1e4, 0], [-1, 0]),
        (lambda *xs, **k: F.sigmoid_focal_loss(*xs, gamma=0.5, **k), [-1e4, 1e4], [1, 1], [2500, 0], [-0.25, 0]),
        (F.kl_div, [-np.inf, -1], [0, 1], [0, 1], [0, -1]),
        (F.smooth_l1_loss, [1e30, 0], [0, 0], [1e30, 0], [1, 0]),
    ],
)
def test_extreme_inputs_give_finite_losses_and_gradients(function, x, label, losses, slopes, device):
    x, label = (paddle.to_tensor(each, "float32") for each in (x, label))
    for result, expected in zip(with_gradient(function, x, label, reduction="none"), (losses, slopes), strict=True):
        assert_close(result, expected)


def test_cosines_at_their_limits_have_finite_gradients(device):
    cosines, zeros = paddle.to_tensor([[1.0000001, 0], [0.5, -1]]), paddle.zeros([2, 3])
    for result in (
        *with_gradient(F.margin_cross_entropy, cosines, paddle.to_tensor([0, 1])),
        *with_gradient(F.cosine_similarity, zeros, paddle.ones([2, 3])),
        *with_gradient(F.pairwise_distance, zeros, zeros, epsilon=0),
    ):
        assert result.isfinite().all()


@pytest.mark.parametrize("function", [F.binary_cross_entropy, F.binary_cross_entropy_with_logits, F.kl_div, F.log_loss])
def test_a_teachers_probabilities_get_no_gradient(function):
    student, teacher = (paddle.to_tensor([[0.3], [0.6]], stop_gradient=False) for _ in range(2))
    function(student, teacher).sum().backward()
    assert student.grad is not None and teacher.grad is None


def test_under_autocast_a_loss_of_16_bit_inputs_is_float32():
    x, label = paddle.full([300, 2], 300, "float16"), paddle.zeros([300, 2], "float16")
    with paddle.amp.auto_cast():
        results = [f(x, label, reduction="sum") for f in (F.mse_loss, F.binary_cross_entropy_with_logits)]
    assert [(float(each), each.dtype.label) for each in results] == [(54e6, "float32"), (18e4, "float32")]


def test_a_custom_tree_is_followed_to_the_end_of_each_path():
    layer, x = nn.HSigmoidLoss(3, 4, is_custom=True), paddle.randn([2, 3])
    losses = layer(
        x, paddle.to_tensor([0, 1]), paddle.to_tensor([[0, -1], [0, 3]]), paddle.to_tensor([[1, -1], [0, 1]])
    )
    p = special.expit(x.numpy() @ layer.weight.numpy().T)
    assert_close(losses, -np.log([[p[0, 0] / 2], [(1 - p[1, 0]) * p[1, 3]]]))


def test_an_adaptive_softmax_is_a_distribution_and_trains_every_cluster():
    layer, x, label = nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], div_value=2), paddle.randn([4, 8]), [0, 4, 1, 3]
    chosen, loss = layer(x, paddle.to_tensor(label))
    logs = layer.log_prob(x)
    assert_close(logs.exp().sum(1), np.ones(4))
    assert_close(chosen, logs.numpy()[range(4), label])
    assert_close(layer.predict(x), logs.numpy().argmax(1))
    loss.backward()
    assert [bool(each.grad.any()) for each in layer.parameters()] == [True, True, True, False, False]


def test_the_gradient_of_a_gradient_of_cross_entropy_is_right_on_images(device):
    label = paddle.to_tensor(np.arange(40).reshape(2, 4, 5) % 3)

    def loss(x):
        return F.cross_entropy(_core.channels_to_first(x), label, ignore_index=1, axis=1)

    check_gradients(loss, [np.random.default_rng(0).normal(size=(2, 4, 5, 3))])


@pytest.mark.parametrize(
    ("layer", "function", "options", "inputs"),
    [
        ("NLLLoss", "nll_loss", {"ignore_index": 1}, "xc"),
        ("L1Loss", "l1_loss", {}, "xx"),
        ("SmoothL1Loss", "smooth_l1_loss", {"delta": 0.2, "is_huber": False}, "xx"),
        ("BCELoss", "binary_cross_entropy", {"weight": paddle.to_tensor(2.0)}, "xx"),
        ("BCEWithLogitsLoss", "binary_cross_entropy_with_logits", {"pos_weight": paddle.to_tensor(2.0)}, "xx"),
        ("KLDivLoss", "kl_div", {"log_target": True}, "xx"),
        ("PoissonNLLLoss", "poisson_nll_loss", {"log_input": False, "epsilon": 0.1}, "xx"),
        ("GaussianNLLLoss", "gaussian_nll_loss", {"full": True, "epsilon": 0.5}, "xxx"),
        ("SoftMarginLoss", "soft_margin_loss", {}, "xs"),
        ("MultiLabelSoftMarginLoss", "multi_label_soft_margin_loss", {}, "xx"),
        ("MultiMarginLoss", "multi_margin_loss", {"p": 2, "margin": 0.5}, "xc"),
        ("MarginRankingLoss", "margin_ranking_loss", {"margin": 0.5}, "xxs"),
        ("HingeEmbeddingLoss", "hinge_embedding_loss", {"margin": 0.5}, "xs"),
        ("CosineEmbeddingLoss", "cosine_embedding_loss", {"margin": 0.5}, "xxs"),
        ("TripletMarginLoss", "triplet_margin_loss", {"p": 1, "swap": True}, "xxx"),
        (
            "TripletMarginWithDistanceLoss",
            "triplet_margin_with_distance_loss",
            {"distance_function": paddle.dot},
            "xxx",
        ),
    ],
)
def test_a_layer_passes_its_options_to_its_function(layer, function, options, inputs):
    made = {"c": paddle.to_tensor([0, 1, 2]), "s": paddle.to_tensor([1.0, -1, -1])}
    tensors = [made[kind] if kind in made else paddle.rand([3, 3]) for kind in inputs]
    options = options | {"reduction": "none"}
    assert_close(getattr(nn, layer)(**options)(*tensors), getattr(F, function)(*tensors, **options))


@pytest.mark.parametrize("bad", [-2, 3])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: F.cross_entropy(x, y),
        lambda x, y: F.cross_entropy(x, y, x[0]),
        lambda x, y: F.nll_loss(x, y),
        lambda x, y: F.dice_loss(x, y[:, None]),
        lambda x, y: F.multi_margin_loss(x, y),
        lambda x, y: F.multi_label_margin_loss(x, y[:, None].tile([1, 3])),
        lambda x, y: F.margin_cross_entropy(x, y),
        lambda x, y: F.hsigmoid_loss(x, y, 3, x[:2]),
        lambda x, y: F.class_center_sample(y, 3, 2)[0],
        lambda x, y: nn.AdaptiveLogSoftmaxWithLoss(3, 3, [1], div_value=1)(x, y)[1],
    ],
)
def test_a_label_out_of_range_is_an_error(call, bad, device):
    with pytest.raises(IndexError, match=str(bad)):
        call(paddle.rand([20, 3]), paddle.to_tensor([0] * 19 + [bad])).numpy()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.binary_cross_entropy(x + 1, x), ValueError, "binary_cross_entropy: .* from 0 to 1"),
        (lambda x: F.binary_cross_entropy_with_logits(x[:, :1], x[:, 0]), ValueError, r"label has shape \[2\]"),
        (lambda x: F.gaussian_nll_loss(x, x, -x), ValueError, "gaussian_nll_loss: a variance is negative"),
        (lambda x: F.hinge_embedding_loss(x, x * 0), ValueError, "hinge_embedding_loss: .* 1 or -1"),
        (lambda x: F.l1_loss(x, x.T), ValueError, r"l1_loss: .*\[2, 3\]"),
        (lambda x: F.kl_div(x, x, "avg"), ValueError, "kl_div: reduction='avg' must be 'batchmean'"),
        (lambda x: F.kl_div(x.numpy(), x), TypeError, "kl_div: input must be a Tensor of floats, not ndarray"),
        (lambda x: F.nll_loss(x, x[:, 0]), TypeError, "nll_loss: the labels must be int32 or int64"),
        (lambda x: F.prelu(x, x[:, 0]), ValueError, r"prelu: a weight of shape \[2\]"),
        (lambda x: F.glu(x), ValueError, r"glu: shape \[2, 3\]"),
        (lambda x: nn.AdaptiveLogSoftmaxWithLoss(4, 9, [5, 2]), ValueError, r"cutoffs=\[5, 2\]"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(paddle.full([2, 3], 0.5))
