"""alltoall_single, batched transfers, and the stream forms."""

import numpy as np
import pytest
from ranks import on_ranks

import paddle_dist as paddle
import paddle_dist.distributed as dist
from paddle_dist.distributed import stream

ROWS = np.array([[1, 0, 2], [3, 1, 0], [0, 2, 2]])  # From the row's rank to the column's.


def data(rank, rows=6):
    return 100 * rank + np.arange(2 * rows, dtype="float32").reshape(rows, 2)


def uneven_exchanges():
    rank = dist.get_rank()
    sent, received = ROWS[rank].tolist(), ROWS[:, rank].tolist()
    x = paddle.to_tensor(data(rank, sum(sent)))
    plain, strided = paddle.zeros([sum(received), 2]), paddle.zeros([2, sum(received)]).T
    dist.alltoall_single(plain, x, sent, received)
    stream.alltoall_single(strided, x.T.contiguous().T, received, sent, sync_op=False).wait()
    same = paddle.to_tensor(data(rank))
    dist.alltoall_single(same, same)
    return plain.numpy(), strided.numpy(), same.numpy()


def test_alltoall_single_deals_out_uneven_empty_strided_and_shared_rows(device):
    runs = [np.split(data(rank, sum(rows)), rows.cumsum()[:-1]) for rank, rows in enumerate(ROWS)]
    for rank, results in enumerate(on_ranks(3, uneven_exchanges)):
        uneven = np.concatenate([run[rank] for run in runs])
        even = np.concatenate([data(source)[2 * rank : 2 * rank + 2] for source in range(3)])
        np.testing.assert_equal(results, (uneven, uneven, even))


def disagree_on_rows():
    sizes = [[1, 1, 1], [1, 1, 1], [0, 2, 1]][dist.get_rank()]
    group = dist.new_group()
    with pytest.raises(dist.CollectiveError) as caught:
        dist.alltoall_single(paddle.zeros([3]), paddle.zeros([3]), sizes, group=group)
        dist.barrier(group)  # Rank 2 got what it expected, and learns of the failure here.
    return str(caught.value)


def test_sizes_that_do_not_match_or_add_up_are_errors():
    assert all("float32[2]" in text or "float32[0]" in text for text in on_ranks(3, disagree_on_rows))
    with pytest.raises(ValueError, match=r"in_split_sizes=\[2\] does not deal the 3 rows"):
        dist.alltoall_single(paddle.zeros([3]), paddle.zeros([3]), [2])


def ring_both_ways():
    rank = dist.get_rank()
    after, before = (rank + 1) % 3, (rank - 1) % 3
    got = [paddle.zeros([], "int64") for _ in range(3)]
    sends = [
        dist.P2POp(dist.isend, paddle.to_tensor(10 * rank + n), peer) for n, peer in enumerate([after, after, before])
    ]
    receives = [dist.P2POp(dist.irecv, x, peer) for x, peer in zip(got, [before, before, after], strict=True)]
    for task in dist.batch_isend_irecv(sends + receives):
        task.wait()
    return list(map(int, got))


def test_a_batch_in_which_every_rank_sends_first_completes_in_order(device):
    assert on_ranks(3, ring_both_ways) == [[20, 21, 12], [0, 1, 22], [10, 11, 2]]
    with pytest.raises(RuntimeError, match=r"must be paddle\.distributed\.isend"):
        dist.P2POp(dist.send, paddle.zeros([1]), 0)


def thirds(x):
    return list(x.reshape([3, -1, 2]))


def every_stream_call():
    rank, found = dist.get_rank(), {}

    def run(name, call, rows=6):
        found[name], x = paddle.zeros([rows, 2]), paddle.to_tensor(data(rank))
        assert call(found[name], x, use_calc_stream=True) is None

    run("all_gather", stream.all_gather, 18)
    run("alltoall", stream.alltoall)
    run("all_reduce", lambda out, x, **how: stream.all_reduce(out.copy_(x), dist.ReduceOp.MAX, **how))
    run("broadcast", lambda out, x, **how: stream.broadcast(out.copy_(x), 1, **how))
    run("reduce", lambda out, x, **how: stream.reduce(out.copy_(x), 2, dist.ReduceOp.MIN, **how))
    run("reduce_scatter", stream.reduce_scatter, 2)
    run("scatter", lambda out, x, **how: stream.scatter(out, x, 1, **how), 2)
    run("gather", lambda out, x, **how: stream.gather(x, thirds(out), 1, **how), 18)
    run("lists", lambda out, x, **how: stream.alltoall(thirds(out), thirds(x), **how))
    if rank < 2:
        run("pair", lambda out, x, **how: stream.recv(out, 1, **how) if rank == 0 else stream.send(x, 0, **how))
    return {name: x.numpy() for name, x in found.items()}


def test_the_stream_forms_give_the_plain_calls_results(device):
    everyones = np.stack([data(rank) for rank in range(3)])
    results = on_ranks(3, every_stream_call)
    np.testing.assert_equal(results[0].pop("pair"), data(1))
    for rank, found in enumerate(results):
        own = everyones[:, 2 * rank : 2 * rank + 2]
        expected = {
            "all_gather": everyones.reshape(18, 2),
            "alltoall": own.reshape(6, 2),
            "lists": own.reshape(6, 2),
            "all_reduce": data(2),
            "broadcast": data(1),
            "reduce": data(0 if rank == 2 else rank),
            "reduce_scatter": own.sum(0),
            "scatter": own[1],
            "gather": everyones.reshape(18, 2) * (rank == 1),
        }
        np.testing.assert_equal({name: found[name] for name in expected}, expected)
    with pytest.raises(RuntimeError, match="use_calc_stream=True cannot go with sync_op=False"):
        dist.communication.stream.all_reduce(paddle.zeros([1]), sync_op=False, use_calc_stream=True)


def test_the_gloo_calls_cannot_pretend_to_more_ranks_than_the_job_has():
    with pytest.raises(ValueError, match="rank 0 of 1, not 0 of 2"):
        dist.gloo_init_parallel_env(0, 2, "127.0.0.1:0")
