import copy
import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from checks import DTYPES, assert_close, sample

import paddle_dist as paddle


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_survive_numpy_dlpack_pickle_and_deepcopy(dtype, device):
    x = sample(np.random.default_rng(0), (4, 5), dtype)[0][::-1, 1::2]
    for twin in [
        paddle.to_tensor(x.numpy(), dtype),
        paddle.from_dlpack(x),
        pickle.loads(pickle.dumps(x)),
        copy.deepcopy(x),
    ]:
        assert (twin.dtype, twin.place, twin.tolist()) == (x.dtype, x.place, x.tolist())
    assert x[1, 1].item() == x.numpy()[1, 1]


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bfloat16"])
def test_numpy_and_a_tensor_can_share_memory_both_ways(dtype):
    array = np.zeros((4, 6), dtype)
    paddle.from_numpy(array[::-1, ::2].T)[1] = 1
    assert array.sum(0).tolist() == [0, 0, 4, 0, 0, 0]
    x = paddle.zeros([2, 3], dtype)
    np.from_dlpack(x.T)[2] = 1
    np.asarray(x, copy=False)[0, 0] = 1
    assert x.tolist() == [[1, 0, 1], [0, 0, 1]]


def test_shared_memory_outlives_its_first_owner():
    x, array = paddle.from_numpy(np.arange(10_000.0)), np.from_dlpack(paddle.arange(10_000.0))
    gc.collect()
    _ = [(np.zeros(10_000), paddle.zeros([10_000])) for _ in range(4)]
    assert_close(x, array)
    assert array[-1] == 9999


def test_to_tensor_and_numpy_copy():
    array = np.ones(3, "float32")
    x = paddle.to_tensor(array)
    array[0] = x.numpy()[1] = np.asarray(x)[2] = 5
    assert x.tolist() == [1, 1, 1]


def test_a_read_only_array_is_not_written():
    x = paddle.from_numpy(np.frombuffer(b"ab", "uint8"))
    with pytest.raises(ValueError, match="read-only"):
        x.add_(1)
    assert (x + 1).tolist() == [98, 99]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [(1, "int64"), ([1.5], "float32"), (True, "bool"), (1j, "complex64"), (np.ones(2), "float64"),
     (np.float64(1), "float64"), ([], "float32"), (np.arange(3, dtype=">i4"), "int32"),
     (np.ones(2, ml_dtypes.bfloat16), "bfloat16"), ([paddle.ones([2]), paddle.zeros([2])], "float32")],
)  # fmt: skip
def test_to_tensor_chooses_paddles_dtype(data, dtype):
    x = paddle.to_tensor(data)
    assert (x.dtype.label, x.tolist()) == (dtype, np.asarray(data).tolist())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrowing_rounds_as_ieee_says(dtype, device):
    values = np.random.default_rng(0).integers(0, 2**32, 200_000, dtype=np.uint32)
    values = np.concatenate([values, values & 0xFFFFF000, values & 0xFFFF8000]).view("float32")
    with np.errstate(all="ignore"):
        expected = values.astype(dtype).astype("float32")
    np.testing.assert_array_equal(paddle.to_tensor(values).astype(dtype).astype("float32").numpy(), expected)


def test_tensors_move_between_devices_with_their_gradients(device):
    x = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]], place="cpu", stop_gradient=False)
    moved = x.T.to(device, "float64")
    assert moved.place.is_gpu_place() == (device == "gpu")
    (moved * moved * x[0, 1].detach()).cpu().sum().backward()
    assert x.grad.place.is_cpu_place() and x.grad.tolist() == [[4, 8], [12, 16]]


def test_a_shape_is_a_list_that_equals_a_tuple_too():
    shape = paddle.ones([2, 3, 4]).shape
    assert shape == [2, 3, 4] and shape == (2, 3, 4) and shape[1:] == (3, 4) and shape != (2, 3)
    assert shape.numel() == 24
    assert b"paddle" not in pickle.dumps(shape)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_list_of_tensors_keeps_their_dtype(dtype, device):
    x = sample(np.random.default_rng(0), (3,), dtype)[0]
    both = paddle.to_tensor([[x, x]])
    assert (both.dtype, both.tolist()) == (x.dtype, [[x.tolist()] * 2])


def test_the_largest_unsigned_integers_become_positive_floats(device):
    assert paddle.to_tensor([2**63], "float64").item() == 2.0**63


def test_numpys_sum_and_mean_take_a_tensor(device):
    x = paddle.to_tensor([1.0, 2.0])
    assert (float(np.sum(x)), float(np.mean(x))) == (3, 1.5)


def test_another_librarys_array_keeps_its_precision(device):
    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.array([0.1])

    assert paddle.to_tensor(Column()).tolist() == [0.1]
