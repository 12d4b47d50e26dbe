"""Pipeline schedules, their simulator, and the cutting of layers and batches."""

import itertools

import numpy as np
import pytest

import paddle_dist as paddle
from paddle_dist.distributed.pipeline import SCHEDULES, placing, schedule_named, simulate
from paddle_dist.distributed.pipeline.batches import micro_batches
from paddle_dist.distributed.pipeline.schedules import Action, Pass


@pytest.mark.parametrize("schedule", dict.fromkeys(SCHEDULES.values()), ids=lambda schedule: schedule.__name__)
def test_no_schedule_deadlocks_or_misses_a_pass_for_any_number_of_micro_batches(schedule):
    for stages, chunks in itertools.product([1, 2, 3, 4, 7], [1, 2, 3]):
        for count in range(1, 3 * stages + 2):
            played = simulate(schedule(stages, count, chunks))
            assert played.length - played.idle == pytest.approx(3 * count)


@pytest.mark.parametrize("stages", [2, 4, 8])
def test_bubbles_and_memory_are_those_that_theory_gives(stages):
    count = 4 * stages

    def play(name, chunks=1, **times):
        return simulate(schedule_named(name)(stages, count, chunks), **times)

    assert play("gpipe").idle == play("1F1B").idle == 3 * (stages - 1)
    assert play("gpipe").held == [count] * stages
    assert play("1F1B").held == list(range(stages, 0, -1))
    assert play("interleaved", 2).idle == 3 * (stages - 1) / 2
    assert play("zero_bubble").idle == play("ZBH1").idle == stages - 1
    assert max(play("ZBH1").held) == stages
    assert max(play("zero-bubble").held) == 2 * stages - 1
    uneven = {"inputs": 1.3, "weights": 0.8}
    assert play("zero-bubble", **uneven).idle < play("1F1B", **uneven).idle / 2


def plan_of(*stages):
    return [[Action(Pass(word[0]), at, int(word[1])) for word in text.split()] for at, text in enumerate(stages)]


def test_the_simulator_refuses_bad_plans():
    with pytest.raises(ValueError, match="deadlocks, with stage 0 at B0@0, stage 1 at F1@1"):
        simulate(plan_of("F0 B0 F1 B1", "F0 F1 B0 B1"))
    with pytest.raises(ValueError, match="micro-batch 0 in segment 1 are FI,"):
        simulate(plan_of("F0 B0", "F0 I0"))
    with pytest.raises(ValueError, match=r"no schedule '2F2B'.*zero-bubble"):
        schedule_named("2F2B")


def test_cutting_by_cost_is_as_good_as_trying_every_cut():
    rng = np.random.default_rng(0)
    for _ in range(200):
        size = rng.integers(1, 8)
        costs, count = (rng.random(size) * rng.integers(0, 3, size)).tolist(), rng.integers(1, size + 1)

        def dearest(bounds, costs=costs):
            return max(sum(costs[start:end]) for start, end in itertools.pairwise(bounds))

        every = [[0, *inner, size] for inner in itertools.combinations(range(1, size), count - 1)]
        bounds = placing.by_cost(costs, count)
        assert bounds in every
        assert dearest(bounds) == pytest.approx(min(map(dearest, every)))


@pytest.mark.parametrize(
    ("steps", "size", "expected"),
    [(3, None, [2, 2, 3]), (None, 3, [3, 3, 1]), (4, 2, [2, 2, 2, 1]), (9, None, [1] * 7), (None, None, [7])],
)
def test_every_sample_lands_in_one_micro_batch(steps, size, expected):
    rows = paddle.arange(7)
    parts = micro_batches("call", [{"x": rows, "flag": True}, (rows.numpy(), None)], steps, size)
    assert [part.samples for part in parts] == expected
    assert [row for part in parts for row in part.inputs["x"].tolist()] == list(range(7))
    assert [row for part in parts for row in part.labels[0].tolist()] == list(range(7))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda x: [x, x, x], "must be .inputs, labels."),
        (lambda x: [x, x[:3]], r"tensors of \[3, 8\] rows"),
        (lambda x: [[x, x], [x]], r"lists of \[1, 2\] micro-batches"),
        (lambda x: [x[:0], None], "above 0"),
        (lambda x: [x, x], "a batch of 8 is more than accumulate_steps=2 micro-batches of micro_batch_size=3"),
        (lambda x: iter([]), "no micro-batch left"),
    ],
)
def test_a_batch_that_cannot_be_cut_is_refused(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        micro_batches("call", data(paddle.ones([8, 2])), 2, 3)
