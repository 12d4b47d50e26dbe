"""A short training run that is the same on PaddlePaddle and on paddle_dist, for the files in tests/files.

`python saved_cases.py write FOLDER`, on a Python that has PaddlePaddle, makes paddle.* there. `python saved_cases.py
resume PREFIX` loads PREFIX.pdparams and PREFIX.pdopt into PaddlePaddle, trains on, and prints the weights.
"""

import json
import sys

import numpy as np


def build(p):
    model = p.nn.Sequential(p.nn.Linear(3, 4), p.nn.LayerNorm(4), p.nn.Linear(4, 2))
    for seed, parameter in enumerate(model.parameters()):
        parameter.set_value(np.random.RandomState(seed).standard_normal(parameter.shape).astype("float32"))
    schedule = p.optimizer.lr.CosineAnnealingDecay(0.1, 10)
    return model, p.optimizer.AdamW(schedule, parameters=model.parameters())


def train(p, model, optimizer, steps):
    for step in steps:
        x = p.to_tensor(np.random.RandomState(step).standard_normal((5, 3)).astype("float32"))
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        optimizer._learning_rate.step()
    return np.concatenate([parameter.numpy().ravel() for parameter in model.parameters()])


def nested(p):
    values = p.to_tensor([[1.0, -2.5], [0.125, 3.0]])
    return {
        "tensors": {name: values.astype(name) for name in ("bfloat16", "float16", "float64", "int8", "bool")},
        "list": [p.to_tensor(7), (1, 2.5, None, "naïve")],
        "array": np.asfortranarray(np.arange(6, dtype="uint32").reshape(2, 3)),
        "scalar": np.float32(1.5),
    }


def write(p, prefix):
    model, optimizer = build(p)
    train(p, model, optimizer, range(3))
    p.save(model.state_dict(), f"{prefix}.pdparams")
    p.save(optimizer.state_dict(), f"{prefix}.pdopt")
    p.save(nested(p), f"{prefix}.pdstates")


def resume(p, prefix):
    model, optimizer = build(p)
    model.set_state_dict(p.load(f"{prefix}.pdparams"))
    optimizer.set_state_dict(p.load(f"{prefix}.pdopt"))
    return train(p, model, optimizer, range(3, 6))


if __name__ == "__main__":
    import paddle

    mode, path = sys.argv[1:]
    if mode == "write":
        write(paddle, f"{path}/paddle")
    else:
        half = paddle.load(f"{path}.pdstates")["tensors"]["bfloat16"]
        print(json.dumps([resume(paddle, path).tolist(), half.astype("float32").tolist()]))
