"""Every call gives NumPy's answer, on each device and over each transport."""

import ctypes
import gc
import os
import threading
import time
import weakref
import zlib

import numpy as np
import pytest
from memory import DTYPES, assert_same, blank, get, ops_for, put, reduced, values
from ranks import on_ranks

from paddle_dist.collectives import Buffer, ReduceOp, world

# Elements of float32: none, fewer than the ranks, one chunk, just over one, and many times round a ring.
SIZES = [0, 1, 3, 16384, 16385, 700_001]
LAYOUTS = {
    "1": {"count": 1},
    "2": {"count": 2},
    "3": {"count": 3},
    "2 nodes of 2": {"count": 4, "nodes": 2},
    "3 over mpi": {"count": 3, "env": {"PADDLE_DIST_TRANSPORT": "mpi", "MPIR_CVAR_NOLOCAL": "1"}},
}


@pytest.fixture(scope="module", params=LAYOUTS)
def layout(request):
    return request.param


@pytest.fixture
def run(layout, device):
    if device != "cpu" and layout == "3 over mpi":
        pytest.skip("only signatures take that path, and the two nodes cover it")
    options = dict(LAYOUTS[layout])
    count = options.pop("count")
    return lambda function: on_ranks(count, function, device, **options)


def inputs_of(group, shape, dtype="float32"):
    return [values(rank, shape, dtype) for rank in range(group.size)]


def reduce_every_dtype(device):
    group, checksum = world(), 0
    for dtype in DTYPES:
        for op in ops_for(dtype):
            inputs = inputs_of(group, (5, 211), dtype)
            buffer = put(inputs[group.rank], device)
            group.all_reduce(buffer, buffer, op)
            # NCCL picks its own order, and NumPy multiplies and divides complex numbers in its own way.
            assert_same(get(buffer), reduced(inputs, op), exact=device == "cpu" and "complex" not in dtype)
            checksum = zlib.crc32(get(buffer).tobytes(), checksum)
    return checksum


def test_every_dtype_and_reduction_gives_all_ranks_the_same_bits(run):
    assert len(set(run(reduce_every_dtype))) == 1


def reduce_every_size(device):
    group = world()
    for dtype in ["float32", "bfloat16"]:
        for size in SIZES:
            inputs = inputs_of(group, size, dtype)
            total = reduced(inputs, ReduceOp.SUM)
            source, target = put(inputs[group.rank], device), blank(size, dtype, device)
            group.all_reduce(target, source)
            assert_same(get(target), total, exact=device == "cpu")
            assert_same(get(source), inputs[group.rank])
            group.all_reduce(source, source)
            assert_same(get(source), total, exact=device == "cpu")

            root = size % group.size
            source = put(inputs[group.rank], device)
            group.reduce(source, source, root)
            assert_same(get(source), total if group.rank == root else inputs[group.rank], exact=device == "cpu")

            inputs = inputs_of(group, (group.size, size), dtype)
            group.reduce_scatter(target, put(inputs[group.rank], device), ReduceOp.AVG)
            assert_same(get(target), reduced(inputs, ReduceOp.AVG)[group.rank], exact=device == "cpu")


def test_reductions_of_any_size_add_in_rank_order(run):
    run(reduce_every_size)


def reduce_more_than_the_scratch(device):
    group = world()
    ramp = np.arange(36_000_001, dtype=np.int32).astype(np.int16)
    buffer = put(ramp * np.int16(group.rank + 1), device)
    group.all_reduce(buffer, buffer)
    group.reduce(buffer, buffer, 1)
    assert np.array_equal(get(buffer), ramp * np.int16([3, 6][group.rank]))


def test_a_reduction_may_be_larger_than_any_memory_it_passes_through(device):
    on_ranks(2, reduce_more_than_the_scratch, device)


def keep_precision_and_nans(device):
    group = world()
    for dtype, big in [("bfloat16", 256), ("float16", 2048)]:
        buffer = put(np.full(3, big if group.rank == 0 else 1, values(0, 1, dtype).dtype), device)
        group.all_reduce(buffer, buffer)
        # Added in 16 bits, each 1 would be rounded away.
        assert get(buffer)[0] == np.array(big + group.size - 1).astype(get(buffer).dtype)
    for op in [ReduceOp.MAX, ReduceOp.MIN]:
        buffer = put(np.where(np.arange(group.size) == group.rank, np.nan, 1), device)
        group.all_reduce(buffer, buffer, op)
        assert np.isnan(get(buffer)).all()


def test_low_precision_sums_round_once_and_a_nan_is_never_dropped(run):
    run(keep_precision_and_nans)


def copy_every_size(device):
    group = world()
    me = group.rank
    for size, dtype in [*((size, "float32") for size in SIZES), *((7, dtype) for dtype in DTYPES)]:
        inputs, root = inputs_of(group, size, dtype), size % group.size
        stacked = np.stack(inputs)

        buffer = put(inputs[me], device)
        group.broadcast(buffer, root)
        assert_same(get(buffer), inputs[root])

        whole = blank(stacked.shape, dtype, device)
        group.all_gather(whole, put(inputs[me], device))
        assert_same(get(whole), stacked)

        whole = blank(stacked.shape, dtype, device) if me == root else None
        group.gather(whole, put(inputs[me], device), root)
        group.scatter(buffer, whole, root)
        assert_same(get(buffer), inputs[me])
        if me == root:
            assert_same(get(whole), stacked)


def test_copies_of_any_size_and_dtype_arrive_in_place(run):
    run(copy_every_size)


def exchange_uneven_parts(device):
    group = world()
    me, counts = group.rank, [200_000, 0, 7, 50_000][: group.size]
    inputs = inputs_of(group, sum(counts))
    part = blank(counts[me], "float32", device)
    whole = blank(sum(counts), "float32", device)
    group.reduce_scatter(part, put(inputs[me], device), ReduceOp.SUM, counts)
    group.all_gather(whole, part, counts)
    assert_same(get(whole), reduced(inputs, ReduceOp.SUM))

    def message(source, destination):
        return values(10 * source + destination, (source, 40_000 * destination + 1), DTYPES[source + destination])

    outputs = [put(np.zeros_like(message(other, me)), device) for other in range(group.size)]
    group.all_to_all(outputs, [put(message(me, other), device) for other in range(group.size)])
    for other, output in enumerate(outputs):
        assert_same(get(output), message(other, me))


def test_parts_may_differ_in_size(run):
    run(exchange_uneven_parts)


def shard_in_place(device):
    group = world()
    inputs = inputs_of(group, (group.size, 50_000), "int32")
    whole = put(inputs[group.rank], device)
    own = Buffer(whole.address + group.rank * 200_000, [50_000], "int32", whole, whole.device, whole.stream)
    group.reduce_scatter(own, whole)
    group.all_gather(whole, own)
    assert_same(get(whole), reduced(inputs, ReduceOp.SUM))


def test_a_shard_may_lie_inside_its_whole(run):
    run(shard_in_place)


def pass_round_a_ring(device):
    group = world()
    if group.size == 1:
        with pytest.raises(ValueError, match="names itself"):
            group.send(blank(1, "float32", device), 0)
        return
    ahead, behind = (group.rank + 1) % group.size, (group.rank - 1) % group.size
    inboxes = [blank(size, "float32", device) for size in SIZES]
    works = [group.send(put(values(group.rank, size), device), ahead, wait=False) for size in SIZES]
    group.barrier()  # collectives do not queue behind transfers
    works += [group.recv(inbox, behind, wait=False) for inbox in inboxes]
    for work in reversed(works):
        assert work.wait()
    for size, inbox in zip(SIZES, inboxes, strict=True):
        assert_same(get(inbox), values(behind, size))


def test_sends_arrive_in_order_and_a_ring_of_them_does_not_block(run):
    run(pass_round_a_ring)


def interleave_groups(device):
    everyone = world()
    backwards = everyone.subgroup(range(everyone.size - 1, -1, -1), "backwards")
    assert backwards.members[backwards.rank] == everyone.rank
    groups = [everyone, backwards]
    for group in groups:  # NCCL connects on first use
        group.all_reduce(*[blank(400_000, "int32", device)] * 2)
    buffers = [put(values(everyone.rank, 400_000, "int32") + index, device) for index in range(2)]
    # Each buffer is reduced twice over, and the ranks start the two groups' calls in different orders.
    order = [0, 0, 1, 1] if everyone.rank % 2 else [1, 1, 0, 0]
    for work in [groups[index].all_reduce(buffers[index], buffers[index], wait=False) for index in order]:
        work.wait()
    for index, buffer in enumerate(buffers):
        total = reduced([array + index for array in inputs_of(everyone, 400_000, "int32")], ReduceOp.SUM)
        assert_same(get(buffer), total * everyone.size)
    backwards.close()
    with pytest.raises(RuntimeError, match="'backwards' has been destroyed"):
        backwards.barrier()


def test_calls_run_in_order_within_a_group_and_independently_across_groups(run):
    run(interleave_groups)


def list_shared_memory(device):
    world()
    with open("/proc/self/maps") as maps:
        return [
            line.split(maxsplit=5)[-1].strip() for line in maps if "/dev/shm" in line or "memfd:paddle_dist" in line
        ]


def test_memory_is_shared_within_a_node_only_and_has_no_name_to_leave_behind(run, layout, device):
    if device != "cpu":
        pytest.skip("NCCL's files are its own affair")
    mailboxes = {"1": 0, "2": 2, "3": 3, "2 nodes of 2": 2, "3 over mpi": 0}[layout]
    for files in run(list_shared_memory):
        assert sum("paddle_dist" in file for file in files) == mailboxes
        assert not any(os.path.exists(file) for file in files)


def random_program(seed):
    """Many open calls of mixed sizes on overlapping groups, with ranks that dawdle at random."""
    everyone, rng = world(), np.random.default_rng(seed)
    own_rng = np.random.default_rng([seed, everyone.rank])
    teams = [rng.permutation(everyone.size)[: rng.integers(2, everyone.size + 1)].tolist() for _ in range(4)]
    groups = [everyone.subgroup(team, "team") if everyone.rank in team else None for team in teams]
    checks = []
    for step in range(60):
        team, size, kind = rng.integers(4), int(10 ** rng.uniform(0, 5.6)), rng.integers(4)
        if not (group := groups[team]):
            continue
        time.sleep(0.002 * (own_rng.random() < 0.2))
        inputs = [np.arange(size, dtype=np.float32) * (rank + 1) + step for rank in range(group.size)]
        buffer, root = put(inputs[group.rank], "cpu"), step % group.size
        if kind == 0:
            work, expected = group.all_reduce(buffer, buffer, wait=False), reduced(inputs, ReduceOp.SUM)
        elif kind == 1:
            work, expected = group.broadcast(buffer, root, wait=False), inputs[root]
        elif kind == 2:
            part, buffer = buffer, blank((group.size, size), "float32", "cpu")
            work, expected = group.all_gather(buffer, part, wait=False), np.stack(inputs)
        else:
            work = group.reduce(buffer, buffer, root, ReduceOp.MAX, wait=False)
            expected = inputs[-1 if group.rank == root else group.rank]
        checks.append((work, buffer, expected))
    for index in own_rng.permutation(len(checks)):
        work, buffer, expected = checks[index]
        work.wait()
        assert_same(get(buffer), expected)


@pytest.mark.parametrize(("count", "nodes"), [(4, 2), (8, 1)])
def test_random_programs_of_open_calls_give_the_right_results(count, nodes):
    for seed in range(2):
        on_ranks(count, random_program, seed, nodes=nodes)


def finish_while_the_gil_is_held():
    group = world()
    buffer = put(values(group.rank, 2_000_000), "cpu")
    expected = reduced(inputs_of(group, 2_000_000), ReduceOp.SUM)
    group.barrier()
    work = group.all_reduce(buffer, buffer, wait=False)
    for _ in range(1000):
        ctypes.PyDLL(None).usleep(20_000)  # keeps the GIL
        if get(buffer)[-1] == expected[-1]:
            break
    else:
        pytest.fail("the call made no progress")
    work.wait()
    assert work.is_completed()
    assert_same(get(buffer), expected)


@pytest.mark.parametrize("nodes", [1, 2])
def test_an_open_call_finishes_in_the_background(nodes):
    on_ranks(2, finish_while_the_gil_is_held, nodes=nodes)


def drop_the_handle(device):
    group = world()
    if group.rank == 0:
        buffer = put(values(0, 300_000), device)
        owner = weakref.ref(buffer.owner)
        assert not group.send(buffer, 1, wait=False).is_completed()
        del buffer
        gc.collect()
        assert owner() is not None
    group.barrier()
    if group.rank == 1:
        inbox = blank(300_000, "float32", device)
        group.recv(inbox, 0)
        assert_same(get(inbox), values(0, 300_000))
    for _ in range(20 if device != "cpu" else 2):
        group.barrier()
        time.sleep(0.02)
    assert group.rank == 1 or owner() is None


def test_a_dropped_handle_keeps_its_buffer_until_the_call_is_done(device):
    on_ranks(2, drop_the_handle, device)


def reduce_from_threads():
    everyone = world()
    results = {}

    def work(index, group):
        buffer = put(np.full(20_000, index + group.rank, np.int64), "cpu")
        for _ in range(50):
            group.all_reduce(buffer, buffer, ReduceOp.MAX)
        results[index] = set(get(buffer))

    threads = [threading.Thread(target=work, args=(i, everyone.subgroup([0, 1], "own"))) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


def test_threads_may_use_their_own_groups_at_once():
    results = on_ranks(2, reduce_from_threads, env={"A_JOB_OF_ITS_OWN": "threads"})
    assert results == [{0: {1}, 1: {2}, 2: {3}}] * 2


def test_a_world_of_one_refuses_bad_arguments_by_name():
    assert "PADDLE_TRAINERS_NUM" not in os.environ
    group, four = world(), blank(4, "float32", "cpu")
    shifted = Buffer(four.address + 4, [3], "float32", four)
    for call, error, words in [
        (lambda: group.all_reduce(blank(5, "float32", "cpu"), four), ValueError, r"float32\[5\] does not go with"),
        (lambda: group.all_gather(blank(4, "int32", "cpu"), four), ValueError, "same dtype"),
        (lambda: group.all_reduce(shifted, Buffer(four.address, [3], "float32", four)), ValueError, "overlaps"),
        (lambda: group.all_reduce(four, four, 9), ValueError, "op=9"),
        (lambda: group.all_reduce(*[blank(1, "complex64", "cpu")] * 2, ReduceOp.MAX), TypeError, "no order"),
        (lambda: group.all_reduce(*[blank(1, "bool", "cpu")] * 2, ReduceOp.AVG), TypeError, "no AVG"),
        (lambda: group.broadcast(four, 1), ValueError, "no member 1"),
        (lambda: group.gather(None, four, 0), ValueError, "is the root"),
        (lambda: group.all_gather(four, four, [3]), ValueError, r"counts=\[3\]"),
        (lambda: group.all_to_all([four], [four]), ValueError, "shares memory"),
        (lambda: group.all_to_all([], [four]), ValueError, "0 outputs"),
        (lambda: group.subgroup([0, 0], "twice"), ValueError, "different members"),
        (lambda: group.subgroup([0], "hasty", timeout=0), ValueError, "above 0"),
        (lambda: Buffer.of(np.zeros((2, 2))[:, 0]), ValueError, "contiguous"),
    ]:
        with pytest.raises(error, match=words):
            call()
