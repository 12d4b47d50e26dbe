"""Ways in which distributed training goes wrong, on meshes that the strategies' own tests do not reach."""

import random

import numpy as np
import pytest
from ranks import on_ranks, run_job

import paddle_dist as paddle
import paddle_dist.distributed as dist
from paddle_dist import nn
from paddle_dist.distributed import fleet
from paddle_dist.distributed.fleet.meta_parallel import PipelineLayer, SharedLayerDesc


def start(stage=1, **degrees):
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {f"{axis}_degree": degree for axis, degree in degrees.items()}
    strategy.sharding_configs = {"stage": stage}
    fleet.init(is_collective=True, strategy=strategy)


def run_out_of_data(then, **layout):
    start(**layout)
    model = fleet.distributed_model(nn.Linear(2, 2))
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    for _ in range([3, 5][dist.get_rank()]):
        model(paddle.ones([1, 2])).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    if then == "barrier":
        dist.barrier()


@pytest.mark.parametrize("then", ["exit", "barrier"])
@pytest.mark.parametrize("stage", [1, 3])
def test_a_sharded_rank_that_runs_out_of_data_is_named(stage, then, device):
    status, output = run_job(2, run_out_of_data, then, stage=stage, sharding=2)
    assert status and "Timeout" not in output
    assert "may have run out of data" in output, output


def add_small_gradients():
    """Each stage's copy of a tied weight gets a gradient of 256, and then 128 times 1."""
    start(pp=2)
    one = paddle.ParamAttr(initializer=nn.initializer.Constant(1))
    tied = SharedLayerDesc("w", nn.Linear, in_features=1, out_features=1, weight_attr=one, bias_attr=False)
    model = PipelineLayer([tied, tied], loss_fn=lambda y, _: y.astype("float32").sum() * 129)
    trainer = fleet.distributed_model(paddle.amp.decorate(model, level="O2", dtype="bfloat16", master_grad=True))
    trainer.forward_backward_pipeline([[paddle.full([1, 1], x, "bfloat16") for x in [256] + [1] * 128], None])
    return model.parameters()[0].main_grad.item()


def test_low_precision_gradients_are_summed_in_float32_over_micro_batches_and_stages(device):
    assert on_ranks(2, add_small_gradients) == [2 * (256 + 128)] * 2


def evaluate(batch_size):
    data = paddle.io.TensorDataset([paddle.arange(10, dtype="float32")])
    sampler = paddle.io.DistributedBatchSampler(data, batch_size, pad=False)
    outputs = [x.tolist() for (x,) in paddle.io.DataLoader(data, batch_sampler=sampler)]
    totals = paddle.to_tensor([sum(map(sum, outputs)), float(sum(map(len, outputs)))])
    dist.all_reduce(totals)
    everyones = []
    dist.all_gather_object(everyones, outputs)
    steps = range(max(map(len, everyones)))
    return float(totals[0] / totals[1]), [x for i in steps for own in everyones if i < len(own) for x in own[i]]


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_evaluation_counts_each_sample_once_and_in_order(batch_size, device):
    assert on_ranks(3, evaluate, batch_size) == [(4.5, list(range(10)))] * 3


class Augmented(paddle.io.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return np.array([np.random.random(), random.random()])


def augmentations():
    start(mp=2)
    paddle.seed(3)
    np.random.seed(3)
    random.seed(3)
    sampler = paddle.io.DistributedBatchSampler(Augmented(), 2)
    loader = paddle.io.DataLoader(Augmented(), batch_sampler=sampler, num_workers=2)
    drawn = [value for _ in range(2) for batch in loader for value in batch.flatten().tolist()]
    assert np.random.random() == np.random.RandomState(3).random()  # The script's own stream is left alone.
    return drawn


def test_no_loader_stream_repeats_across_ranks_batches_or_epochs_and_a_seed_repeats_the_run():
    first, its_partner, second, _ = drawn = on_ranks(4, augmentations)
    assert first == its_partner
    assert len({*first, *second}) == 2 * 16 * 2
    assert on_ranks(4, augmentations) == drawn
