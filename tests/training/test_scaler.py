import copy
import io

import numpy as np
import pytest
from checks import assert_close

import paddle_dist as paddle
from paddle_dist import nn
from paddle_dist.amp import AmpScaler, GradScaler, auto_cast, decorate
from paddle_dist.amp.mix_precision_utils import MixPrecisionLayer, MixPrecisionOptimizer, MixPrecisionScaler

pytestmark = pytest.mark.usefixtures("device")


def small_model():
    paddle.seed(1)
    return nn.Sequential(nn.Embedding(9, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 9))


def loss_of(model):
    tokens = paddle.arange(9)
    return nn.functional.cross_entropy(model(tokens), (tokens * 2) % 9)


class Watching(paddle.optimizer.Momentum):
    def step(self):
        self.largest = max(float(p.grad.abs().max()) for p in self._parameter_list)
        super().step()


@pytest.mark.parametrize("clip", [None, 0.1, 100.0])
@pytest.mark.parametrize("way", ["step", "unscale_", "minimize", "subclass", "wrapped"])
def test_scaling_changes_no_step(way, clip):
    def run(scaler):
        model = small_model()
        model[2].bias.need_clip = False
        kind = Watching if way == "subclass" else paddle.optimizer.Momentum
        clipper = clip and nn.ClipGradByGlobalNorm(clip)
        optimizer = kind(0.5, parameters=model.parameters(), grad_clip=clipper, weight_decay=0.1, rescale_grad=0.5)
        if way == "wrapped":
            optimizer, scaler = MixPrecisionOptimizer(optimizer), MixPrecisionScaler(scaler)
        for _ in range(3):
            (loss := scaler.scale(loss_of(model))).backward()
            if way == "unscale_":
                scaler.unscale_(optimizer)
            if way == "minimize":
                scaler.minimize(optimizer, loss)
            else:
                scaler.step(optimizer)
                scaler.update()
            optimizer.clear_grad()
        assert getattr(optimizer, "largest", 0) < 10
        return model.parameters()

    scaled = run(GradScaler(init_loss_scaling=1000.0, incr_every_n_steps=1))
    for found, expected in zip(scaled, run(GradScaler(enable=False)), strict=True):
        assert_close(found, expected)


def one_weight(dtype="float32"):
    weight = paddle.create_parameter([2], dtype, default_initializer=nn.initializer.Constant(0))
    return weight, paddle.optimizer.SGD(1.0, parameters=[weight], multi_precision=True)


def step_with(scaler, weight, optimizer, value):
    scaler.scale((weight * value).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.clear_grad()
    return scaler.state_dict()["scale"].item()


def test_the_scale_follows_runs_of_good_and_bad_steps_and_bad_steps_are_skipped():
    weight, optimizer = one_weight()
    scaler = GradScaler(init_loss_scaling=8, incr_ratio=4, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)
    values = [1, np.inf, 1, np.nan, -np.inf, 1, 1]
    assert [step_with(scaler, weight, optimizer, value) for value in values] == [8, 8, 8, 8, 4, 4, 16]
    assert weight.tolist() == [-4, -4]


def test_a_fixed_scale_still_skips_and_needs_no_update():
    weight, optimizer = one_weight()
    scaler = GradScaler(init_loss_scaling=8, use_dynamic_loss_scaling=False)
    for value in np.inf, 1.0:
        scaler.scale((weight * value).sum()).backward()
        scaler.step(optimizer)
        optimizer.clear_grad()
    assert (weight.tolist(), float(scaler._scale)) == ([-1, -1], 8)


def test_each_optimizer_skips_for_its_own_gradients():
    (a, first), (b, second), scaler = one_weight(), one_weight(), GradScaler(init_loss_scaling=8)
    scaler.scale((a * np.inf + b).sum()).backward()
    scaler.step(first)
    scaler.step(second)
    scaler.update()
    assert (a.tolist(), b.tolist(), float(scaler._scale)) == ([0, 0], [-1, -1], 4)


@pytest.mark.parametrize("early", [False, True])
def test_a_gradient_below_float16s_range_reaches_the_master_weight(early):
    (weight, optimizer), scaler = one_weight("float16"), GradScaler()
    scaler.scale(weight.astype("float32").sum() * 2.0**-28).backward()
    if early:
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert optimizer.state_dict()["param_0.master_weight"].tolist() == [-(2.0**-28)] * 2


def test_a_saved_scaler_goes_on_where_it_was():
    weight, optimizer = one_weight()
    scaler, resumed = GradScaler(init_loss_scaling=3.3, incr_ratio=1.7, incr_every_n_steps=2), GradScaler()
    step_with(scaler, weight, optimizer, 1)
    paddle.save(scaler.state_dict(), buffer := io.BytesIO())
    resumed.load_state_dict(paddle.load(io.BytesIO(buffer.getvalue())))
    assert step_with(resumed, weight, optimizer, 1) == step_with(scaler, weight, optimizer, 1) == pytest.approx(5.61)
    with pytest.raises(ValueError, match="lacks the keys"):
        resumed.load_state_dict(GradScaler(enable=False).state_dict())


def test_misuse_and_endless_overflow_are_reported():
    (weight, optimizer), scaler = one_weight(), GradScaler(init_loss_scaling=1)
    with pytest.warns(UserWarning, match="even at a loss scale of 1"):
        step_with(scaler, weight, optimizer, np.nan)
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already been unscaled"):
        scaler.unscale_(MixPrecisionOptimizer(optimizer))
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="already been stepped"):
        scaler.step(optimizer)
    for name, value in {"init_loss_scaling": 0, "incr_ratio": 1, "decr_ratio": 1, "incr_every_n_steps": 0}.items():
        with pytest.raises(ValueError, match=name):
            AmpScaler(**{name: value})


def dtypes(model):
    return [p.dtype.label for p in model.parameters()]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_mixed_precision_trains_like_float32(level, dtype):
    def run(enable):
        model, scaler = small_model(), GradScaler(enable, 1024.0)
        optimizer = paddle.optimizer.SGD(0.3, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
        if enable:
            model, optimizer = decorate(model, optimizer, level, dtype)
        for _ in range(5):
            with auto_cast(enable, level=level, dtype=dtype):
                assert not enable or paddle.amp.get_autocast_dtype() == dtype
                loss = loss_of(model)
            scaler.scale(loss).backward()
            scaler.minimize(optimizer)
            optimizer.clear_grad()
        return model

    model = run(True)
    low = dtype if level == "O2" else "float32"
    assert dtypes(model) == [low, "float32", "float32", low, low, low, low]
    for found, expected in zip(model.parameters(), run(False).parameters(), strict=True):
        assert_close(found, expected, dtype)


@pytest.mark.parametrize(("master_weight", "expected"), [(None, 0.5), (False, 1.0)])
def test_master_weights_add_up_steps_that_16_bits_lose(master_weight, expected):
    model = nn.Linear(1, 1, nn.initializer.Constant(1), False)
    optimizer = MixPrecisionOptimizer(paddle.optimizer.SGD(2.0**-10, parameters=model.parameters()))
    decorate([model], [optimizer], "O2", "bfloat16", master_weight)
    model.weight.sum().backward()
    for _ in range(512):
        optimizer.step()
    assert float(model.weight) == expected


def test_excluded_layers_and_weights_tied_to_them_stay_float32():
    model = small_model()
    model[4].bias = model[1].bias
    assert decorate(model, level="O2", excluded_layers=[nn.Embedding]) is model
    assert dtypes(model) == ["float32"] * 3 + ["float16"] * 3
    outer = nn.Sequential(small_model(), nn.Linear(1, 1))
    assert dtypes(decorate(outer, level="O2", excluded_layers=outer[0])) == ["float32"] * 7 + ["float16"] * 2


def test_a_lazy_model_is_decorated_without_memory():
    with paddle.LazyGuard():
        lazy = small_model()
    decorate(lazy, level="O2", dtype="bfloat16")
    eager = decorate(small_model(), level="O2", dtype="bfloat16")
    for found, expected in zip(lazy.parameters(), eager.parameters(), strict=True):
        assert found._shape_only
        found.initialize()
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


def test_save_dtype_is_what_state_dict_gives_and_loading_still_works():
    model = decorate(small_model(), level="O2", save_dtype="float32")
    state = model.state_dict()
    assert {x.dtype.label for x in state.values()} == {"float32"}
    model.set_state_dict({key: x + 1 for key, x in state.items()})
    assert_close(model[0].weight, state["0.weight"] + 1)


@pytest.mark.parametrize("wrap", [False, True])
def test_main_grad_is_the_live_float32_sum(wrap):
    model = nn.Linear(1, 1, nn.initializer.Constant(0), False)
    weight = model.weight
    assert not hasattr(weight, "main_grad")
    decorate(model, level="O2", dtype="bfloat16", master_grad=not wrap)
    model = copy.deepcopy(MixPrecisionLayer(model, "bfloat16")) if wrap else model
    weight = model.state_dict()["weight"]
    assert weight.main_grad is None
    for value in [256] + [1] * 257:
        model(paddle.full([1, 1], value, "bfloat16")).backward()
    assert (weight.main_grad.dtype.label, float(weight.main_grad)) == ("float32", 513)
    weight.main_grad.subtract_(510)
    MixPrecisionOptimizer(paddle.optimizer.SGD(1.0, parameters=[weight])).step()
    assert float(weight) == -3


@pytest.mark.parametrize(
    "options",
    [{"level": "O3"}, {"dtype": "float32"}, {"save_dtype": "int8"}, {"excluded_layers": "0"}, {"optimizers": 1}],
)
def test_decorate_names_a_bad_option(options):
    with pytest.raises((TypeError, ValueError), match=f"decorate: {next(iter(options))}"):
        decorate(small_model(), **options)
