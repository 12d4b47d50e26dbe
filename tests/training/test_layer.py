import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import paddle_dist as paddle
from paddle_dist import nn

pytestmark = pytest.mark.usefixtures("device")


class Tied(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 3), nn.Linear(2, 3)
        self.second.weight = self.first.weight
        self.register_buffer("count", paddle.to_tensor([7]))
        self.offset = paddle.ones([3])

    def forward(self, x):
        return self.first(x) + self.second(x) + self.offset


def values(layer):
    return {key: tensor.numpy().tolist() for key, tensor in layer.state_dict().items()}


def test_attributes_and_tables_stay_in_step_whichever_is_edited():
    model, other = Tied(), nn.ReLU()
    model._sub_layers["first"] = other
    assert model.first is other
    del model.second._parameters["weight"]
    assert not hasattr(model.second, "weight")
    model.second.bias = None
    del model.count
    model.offset = 3
    assert (model.parameters(), model.buffers(), model.offset) == ([], [], 3)
    model.offset = nn.Parameter(paddle.ones([1]))
    assert list(model.state_dict()) == ["offset"]


def test_a_parameter_is_never_silently_replaced_by_a_plain_tensor():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match=r"Linear\.weight is a Parameter"):
        layer.weight = layer.weight * 2


def test_a_missing_call_of_the_base_constructor_is_named():
    class Forgetful(nn.Layer):
        def __init__(self):
            self.part = nn.ReLU()

    with pytest.raises(ValueError, match=r"super\(\).__init__\(\)"):
        Forgetful()


def test_a_property_setter_sees_assigned_layers():
    class Wrapper(nn.Layer):
        body = property(lambda self: self.inner, lambda self, layer: setattr(self, "inner", layer))

    wrapper = Wrapper()
    wrapper.body = nn.Linear(1, 1)
    assert list(wrapper.state_dict()) == ["inner.weight", "inner.bias"]


def test_a_dropped_model_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        model = Tied()
        part = weakref.ref(model.first)
        del model
        assert part() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_keeps_ties_and_options_and_shares_nothing(duplicate):
    model = Tied()
    model.first.bias.trainable = model.first.weight.need_clip = False
    before = values(model)
    twin = duplicate(model)
    assert values(twin) == before
    assert twin.first.weight is twin.second.weight is twin.first._parameters["weight"]
    assert [(p.trainable, p.need_clip) for p in twin.parameters()] == [(True, False), (False, True), (True, True)]
    twin.first.weight.set_value(np.zeros((2, 3), "float32"))
    twin.second = nn.Linear(1, 1)
    assert values(model) == before
    assert twin.second.weight.shape == [1, 1]


def test_hooks_run_in_order_change_values_and_can_be_removed():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + "a")
    layer.register_forward_pre_hook(
        lambda _, inputs, kwargs: ((kwargs["input"] + "b",), {}), prepend=True, with_kwargs=True
    )
    layer.register_forward_post_hook(lambda _, inputs, output: None)
    handle = layer.register_forward_post_hook(lambda _, inputs, output: output + "c")
    assert layer(input="-") == "-bac"
    assert (handle.remove(), handle.remove()) == (True, False)
    assert layer(input="-") == "-ba"


def test_only_hooks_that_ask_for_it_run_after_an_error():
    layer, seen = nn.Layer(), []
    layer.register_forward_post_hook(lambda *_: seen.append("plain"))
    layer.register_forward_post_hook(lambda *_: seen.append("always"), always_call=True)
    with pytest.raises(NotImplementedError, match="defines no forward"):
        layer()
    assert seen == ["always"]


def test_to_casts_floats_only_and_keeps_parameters_ties_and_gradients():
    model = Tied()
    weight = model.first.weight
    model(paddle.ones([1, 2])).sum().backward()
    assert model.to(dtype="float64") is model
    assert model.first.weight is weight is model.second.weight
    assert (weight.dtype, weight.grad.dtype, model.offset.dtype) == (paddle.float64,) * 3
    assert model.count.dtype == paddle.int64
    model(paddle.ones([1, 2], "float64")).sum().backward()
    assert_array_equal(weight.grad.numpy(), np.full((2, 3), 4.0))


def test_loading_reports_missing_and_surplus_keys():
    source, model = Tied(), Tied()
    state = {key: tensor.numpy().astype("float64") for key, tensor in source.state_dict().items() if key != "count"}
    with pytest.warns(UserWarning, match="count"):
        assert model.set_state_dict(state | {"extra": 1}) == (["count"], ["extra"])
    assert values(model) == values(source)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.zeros((3, 2), "float32"), ValueError, r"'second.weight' has shape \[3, 2\], but \[2, 3\]"),
        (np.zeros((2, 3), "int64"), TypeError, "'second.weight' is int64"),
        ("text", TypeError, "'second.weight' is a str"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_that_changes_nothing(value, error, message):
    model = Tied()
    before = values(model)
    with pytest.raises(error, match=message):
        model.set_state_dict(Tied().state_dict() | {"second.weight": value})
    assert values(model) == before


def test_bfloat16_loads_from_the_raw_bits_in_paddles_files():
    layer = nn.RMSNorm(2)
    layer.set_state_dict({"weight": np.array([0x3F80, 0xC000], "uint16")})
    assert layer.weight.tolist() == [1.0, -2.0]


def test_eval_reaches_every_sublayer():
    model, x = nn.Sequential(nn.Sequential(nn.Dropout(1.0))), paddle.ones([2])
    assert model.eval()(x).tolist() == [1, 1]
    assert model.train()(x).tolist() == [0, 0]


@pytest.mark.parametrize("make", [nn.LayerList, lambda layers: nn.Sequential(*layers)])
def test_containers_behave_as_lists_and_number_their_layers_afresh(make):
    expected = [nn.Linear(1, 1) for _ in range(4)]
    layers = make(expected)
    a, b, c = nn.ReLU(), nn.Tanh(), nn.GELU()
    for sequence in layers, expected:
        sequence.insert(1, a)
        sequence.extend([b, b])
        del sequence[2:4]
        sequence[-1] = c
        sequence.pop(0)
    assert list(layers) == expected
    assert list(layers[1::2]) == expected[1::2]
    assert list(layers.state_dict()) == ["1.weight", "1.bias"]
    with pytest.raises(IndexError, match="index 4 is out of range for 4 layers"):
        layers[4]


def test_repr_shows_the_tree():
    model = nn.Sequential(("body", nn.LayerList([nn.Linear(1, 2)])), ("end", nn.ReLU()))
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (body): LayerList(",
        "    (0): Linear(in_features=1, out_features=2, dtype=float32)",
        "  )",
        "  (end): ReLU()",
        ")",
    ]
