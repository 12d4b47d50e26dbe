"""Times Model.fit beside Paddle's, and beside loops written by hand, ours and PyTorch's.

    python benchmarks/fit.py mlp cnn [--batch 32] [--peer-python PYTHON]

Each trains on the same samples from the same weights, loads through its own DataLoader, and keeps a running accuracy.
"""

import argparse
import contextlib
import importlib
import io
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import compare
import numpy as np
import workloads as w

STEPS, RATE = 64, 0.01
CONTENDERS = {"fit": "paddle_dist", "our loop": "paddle_dist", "Paddle's fit": "paddle", "PyTorch's loop": "torch"}


def network(package: Any, kind: str) -> Any:
    nn, rng, is_torch = package.nn, np.random.default_rng(0), package.__name__ == "torch"
    if kind == "mlp":
        net = nn.Sequential(nn.Flatten(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 10))
    else:
        conv, pool = (nn.Conv2d, nn.MaxPool2d) if is_torch else (nn.Conv2D, nn.MaxPool2D)
        layers = conv(1, 16, 3), nn.ReLU(), conv(16, 32, 3), nn.ReLU(), pool(2)
        net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 36, 10))
    for parameter in net.parameters():
        is_turned = is_torch and parameter.ndim == 2
        values = rng.normal(0, 0.1, list(parameter.shape)[:: -1 if is_turned else 1]).astype("float32")
        if is_torch:
            parameter.data.copy_(package.tensor(values.T if is_turned else values))
        else:
            parameter.set_value(values)
    return net


def epoch_of(name: str, package: Any, net: Any, batch: int) -> Callable[[], None]:
    rng, is_torch = np.random.default_rng(1), package.__name__ == "torch"
    images, labels = rng.random((STEPS * batch, 1, 16, 16), np.float32), rng.integers(0, 10, (STEPS * batch, 1))
    loading = package.utils.data if is_torch else package.io

    class Samples(loading.Dataset):  # type: ignore[name-defined, misc]
        def __len__(self) -> int:
            return len(labels)

        def __getitem__(self, index: int) -> Any:
            return images[index], labels[index]

    loss = package.nn.CrossEntropyLoss()
    if is_torch:
        optimizer = package.optim.SGD(net.parameters(), RATE)
    else:
        optimizer = package.optimizer.SGD(RATE, parameters=net.parameters())
    if name.endswith("fit"):
        model = package.Model(net)
        model.prepare(optimizer, loss, package.metric.Accuracy())
        return lambda: model.fit(Samples(), batch_size=batch, shuffle=False)
    clear = optimizer.zero_grad if is_torch else optimizer.clear_grad

    def epoch() -> None:
        hits = 0
        for x, y in loading.DataLoader(Samples(), batch_size=batch):
            scores, y = net(x), y.flatten()
            loss(scores, y).backward()
            optimizer.step()
            clear()
            hits += (scores.argmax(1) == y).sum().item()

    return epoch


def measure(name: str, kind: str, batch: int, seconds: float) -> None:
    package = importlib.import_module(CONTENDERS[name])
    net = network(package, kind)
    epoch, times = epoch_of(name, package, net, batch), list[float]()
    with contextlib.redirect_stdout(io.StringIO()):
        epoch()
        result = float(next(iter(net.parameters())).detach().abs().sum())
        while sum(times) < seconds:
            start = time.perf_counter()
            epoch()
            times.append(time.perf_counter() - start)
    w.report({"step_us": statistics.median(times) / STEPS * 1e6, "result": result})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="+", choices=["mlp", "cnn"])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=1.5, help="least timed length of one run")
    parser.add_argument("--peer-python", type=compare.program, default=sys.executable, help="a Python with the peers")
    parser.add_argument("--measure", choices=CONTENDERS, help="run only this contender, in this process")
    args = parser.parse_args()
    if args.measure:
        return measure(args.measure, args.kinds[0], args.batch, args.seconds)
    print(f"{compare.CORES} cores of {compare.processor()}")
    pythons = dict.fromkeys(compare.installed_peers(args.peer_python), args.peer_python) | {
        compare.OURS: sys.executable
    }
    for kind in args.kinds:
        flags = [__file__, kind, "--batch", str(args.batch), "--seconds", str(args.seconds), "--measure"]
        runs = {name: compare.run([pythons[own], *flags, name]) for name, own in CONTENDERS.items() if own in pythons}
        for name, run in runs.items():
            print(f"{kind:5}{name:16}{run['step_us']:9.0f} us a step{run['step_us'] / runs['fit']['step_us']:7.2f} x")
            if not np.isclose(run["result"], runs["fit"]["result"], rtol=compare.TOLERANCE["float32"]):
                sys.exit(f"{kind}: {name} gives {run['result']}, and fit {runs['fit']['result']}")


if __name__ == "__main__":
    main()
