"""The rest of the framework handles a sparse tensor rightly, or refuses it."""

import copy
import io
import pickle

import numpy as np
import pytest
from checks import assert_close
from ranks import on_ranks
from sparse_forms import FORMS, assert_holds, assert_like_dense, in_form, scattered

import paddle_dist as paddle
from paddle_dist import nn, sparse
from paddle_dist.distributed.fleet.utils import recompute
from paddle_dist.framework.reading import SPARSE

A, B = scattered(0, (5, 5), dtype="float32"), scattered(1, (5, 5), dtype="float32")
FEATURES = scattered(2, (5, 3), 1, "float32")


class Spread(nn.Layer):
    def __init__(self, graph, persistable=True):
        super().__init__()
        self.register_buffer("graph", graph, persistable)

    def forward(self, x):
        return sparse.matmul(self.graph, x)


def reloaded(value, **options):
    paddle.save(value, file := io.BytesIO())
    file.seek(0)
    return paddle.load(file, **options)


@pytest.mark.parametrize("form", FORMS)
def test_saving_and_loading(form, device):
    large = scattered(0, (2, 90, 90))
    for array in A, large, A * 0:
        x = in_form(array, form)
        for other in reloaded(x), reloaded({"a": [x], "b": x})["a"][0], pickle.loads(pickle.dumps(x)), copy.deepcopy(x):
            assert (type(other), other.nnz(), other.dtype) == (type(x), x.nnz(), x.dtype)
            assert_holds(other, array)
    assert_close(x.values(), reloaded(x, return_numpy=True)["values"])
    assert reloaded(x.astype("bfloat16")).dtype == paddle.bfloat16


def test_a_file_whose_indices_are_out_of_range_is_refused():
    with pytest.raises(ValueError, match=r"load: .* is damaged.* need sizes of at least \[8\]"):
        reloaded({SPARSE: [3], "indices": paddle.to_tensor([[7]]), "values": paddle.ones([1])})
    with pytest.raises(TypeError, match=r"safetensors file cannot hold .* sparse"):
        paddle.save({"a": in_form(A, "coo")}, io.BytesIO(), safetensors=True)


@pytest.mark.parametrize("form", FORMS)
def test_a_sparse_buffer_is_loaded_and_cast_with_its_layer(form):
    layer, x = Spread(in_form(A, form)), paddle.to_tensor(FEATURES)
    for other in FORMS:
        for array in B, 2 * B, A:
            layer.set_state_dict(reloaded(Spread(in_form(array, other)).state_dict()))
            assert_close(layer(x), array @ FEATURES)
    assert layer.graph.is_sparse_csr() == ("csr" in form)
    with pytest.raises(TypeError, match="'graph' is dense"):
        layer.set_state_dict({"graph": B})
    assert_close(copy.deepcopy(layer).to(dtype="float64")(x.astype("float64")), A @ FEATURES, "float32")
    assert paddle.amp.decorate(layer, level="O2", dtype="bfloat16").graph.values().dtype == paddle.bfloat16


def test_gradients_come_in_the_tensors_own_layout():
    x = in_form(A, "csr")
    x.stop_gradient = False
    x.register_hook(lambda grad: sparse.multiply(grad, 2))
    sparse.square(x).backward(in_form(B, "repeated"))
    assert x.grad.is_sparse_csr()
    assert_holds(x.grad, 4 * A * B)
    assert_holds(paddle.grad(sparse.square(x), x, paddle.to_tensor(B))[0], 4 * A * B)


def test_a_result_has_its_own_stop_gradient():
    x = in_form(A, "coo")
    for y in sparse.cast(x, None, "float32"), sparse.cast(x, "int32"), sparse.reshape(x, [5, 5]), x.to_sparse_csr():
        y.stop_gradient = False
        assert x.stop_gradient


def test_values_can_be_trained():
    x = in_form(A, "coo")
    weights = paddle.create_parameter([x.nnz()], "float32")
    optimizer = paddle.optimizer.SGD(0.5, parameters=[weights])
    learned = sparse.sparse_coo_tensor(x.indices(), weights, x.shape, stop_gradient=False)
    sparse.square(sparse.subtract(learned, x)).backward()
    optimizer.step()
    assert_close(weights, x.values())


def test_an_optimizer_takes_the_values_and_refuses_the_tensor():
    x = in_form(A, "csr")
    x.stop_gradient = False
    with pytest.raises(TypeError, match=r"is sparse; pass its values\(\)"):
        paddle.optimizer.SGD(0.25, parameters=[x])
    sparse.square(x).backward()
    paddle.optimizer.SGD(0.25, parameters=[x.values()]).step()
    assert_holds(x, A / 2)


def test_a_product_takes_what_auto_cast_made():
    x = paddle.to_tensor(FEATURES, stop_gradient=False)
    with paddle.amp.auto_cast(dtype="bfloat16"):
        y = sparse.matmul(in_form(A, "csr"), x @ paddle.eye(3))
    y.backward()
    assert_close(y, A @ FEATURES, "bfloat16")
    assert_close(x.grad, A.T @ np.ones((5, 3)), "bfloat16")


@pytest.mark.parametrize("form", ["coo", "repeated", "csr"])
def test_a_fixed_graph_is_exported(form, tmp_path):
    paddle.jit.save(Spread(in_form(A, form), False), str(tmp_path / "model"), [paddle.static.InputSpec([5, 3])])
    assert_close(paddle.jit.load(str(tmp_path / "model"))(paddle.to_tensor(FEATURES)), A @ FEATURES)


def test_places_that_follow_the_input_are_not_exported(tmp_path):
    class Thinned(nn.Layer):
        def forward(self, x):
            return sparse.matmul(x.to_sparse_csr(), x)

    with pytest.raises(Exception, match="finding the places of a sparse tensor cannot be part of a program"):
        paddle.jit.save(Thinned(), str(tmp_path / "model"), [paddle.static.InputSpec([5, 5])])


def test_recompute():
    def function(x, y):
        return sparse.matmul(sparse.sin(x), y)

    operands = (A.astype("float64"), "repeated"), (FEATURES.astype("float64"), None)
    assert_like_dense(lambda *x: recompute(function, *x), lambda x, y: x.sin() @ y, *operands)


def test_recompute_sees_that_the_values_were_written_to():
    a, x = in_form(A, "csr"), paddle.to_tensor(FEATURES, stop_gradient=False)
    y = recompute(sparse.matmul, a, x)
    a.values().scale_(2)
    with pytest.raises(RuntimeError, match="must not change before backward"):
        y.backward()


def gradient_on_own_graph():
    paddle.distributed.init_parallel_env()
    graph = in_form([A, B][paddle.distributed.get_rank()], "csr")
    with pytest.raises(TypeError, match=r"1\.graph is a sparse buffer.*persistable=False"):
        paddle.DataParallel(nn.Sequential(nn.Linear(3, 1), Spread(graph)))
    model = paddle.DataParallel(nn.Sequential(linear := nn.Linear(3, 1), Spread(graph, False)))
    model(paddle.to_tensor(FEATURES)).sum().backward()
    return linear.weight.grad.numpy()


def test_ranks_keep_their_own_graphs():
    for grad in on_ranks(2, gradient_on_own_graph):
        assert_close(paddle.to_tensor(grad[:, 0]), ((A + B) @ FEATURES).sum(0) / 2)


def test_a_checkpoint_refuses_a_sparse_buffer(tmp_path):
    with pytest.raises(TypeError, match=r"model\.graph is a sparse buffer"):
        paddle.distributed.Checkpointer(tmp_path, model=Spread(in_form(A, "csr"))).save()


def test_a_pylayer_takes_a_sparse_constant_and_loses_no_gradient():
    class Product(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, a, x):
            context.save_for_backward(a)
            return sparse.matmul(a, x)

        @staticmethod
        def backward(context, grad):
            return None, sparse.matmul(grad.T, *context.saved_tensor()).T

    a, x = in_form(A, "csr"), paddle.to_tensor(FEATURES, stop_gradient=False)
    Product.apply(a, x).backward()
    assert_close(x.grad, A.T @ np.ones((5, 3)))


@pytest.mark.parametrize("dense_grad", [False, True])
def test_gradients_pass_through_a_pylayer_of_sparse_tensors(dense_grad):
    class Square(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, a):
            context.save_for_backward(a)
            return sparse.square(a)

        @staticmethod
        def backward(context, grad):
            result = sparse.multiply(sparse.multiply(grad, *context.saved_tensor()), 2.0)
            return result.to_dense() if dense_grad else result

    a = in_form(A, "csr")
    a.stop_gradient = False
    assert_holds(squares := Square.apply(a), A * A)
    (squares.to_dense() * paddle.to_tensor(B)).sum().backward()
    assert_close(a.grad.to_dense(), 2 * A * B)


@pytest.mark.filterwarnings("ignore:to_static")
@pytest.mark.parametrize("full_graph", [False, True])
def test_a_compiled_function_sees_new_sparse_tensors(full_graph):
    x, layer = paddle.to_tensor(FEATURES), Spread(in_form(A, "csr"))
    compiled = paddle.jit.to_static(full_graph=full_graph)
    given, held = compiled(lambda a, x: sparse.matmul(sparse.sin(a), x)), compiled(lambda x: layer(x))
    returned = compiled(lambda x: sparse.multiply(layer.graph, x[:, :1]))
    for array in A, A, 2 * A, B, B, A:
        layer.graph.set_value(in_form(array, "csr"))
        assert_close(given(in_form(array, "repeated"), x), np.sin(array) @ FEATURES)
        assert_close(held(x), array @ FEATURES)
        assert_holds(returned(x), array * FEATURES[:, :1])
