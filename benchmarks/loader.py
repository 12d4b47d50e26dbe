"""Times our DataLoader beside PyTorch's, in turn, and prints how many times as many batches it delivers.

Whole shuffled epochs are timed, with default settings, so starting and ending the workers counts. A time counts only
if both loaders deliver the same data.

    python benchmarks/loader.py small images jpegs --workers 0 2
"""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import compare
import numpy as np
import workloads as w
from PIL import Image


class Small:
    """32 floats and a label, in batches of 32."""

    batch_size = 32

    def __init__(self) -> None:
        self.rows = w.random("rows", 1 << 16, 32)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.rows[index], index % 10


class Images:
    """A 3 x 224 x 224 crop of stored bytes, as floats, and a label, in batches of 32."""

    batch_size = 32

    def __init__(self) -> None:
        self.pixels = np.random.default_rng(0).integers(0, 256, (64, 3, 256, 256), np.uint8)

    def __len__(self) -> int:
        return 2048

    def __getitem__(self, index: int) -> tuple[Any, int]:
        corner = index % 32
        crop = self.pixels[index % 64, :, corner : corner + 224, corner : corner + 224]
        return np.multiply(crop, 1 / 255, dtype=np.float32), index % 10


class Jpegs:
    """A folder of 500 x 375 JPEGs, resized, cropped and normalised by each package's own transforms, in 32s."""

    batch_size = 32

    def __init__(self, package: str, folder: Path) -> None:
        rng = np.random.default_rng(0)
        for number in range(16):
            (folder / str(number)).mkdir()
            shapes = Image.fromarray(rng.integers(0, 224, (24, 32, 3), np.uint8)).resize((500, 375))
            grain = rng.integers(0, 32, (375, 500, 1), np.uint8)
            Image.fromarray(np.asarray(shapes) + grain).save(first := folder / f"{number}/0.jpg", quality=90)
            for copy in range(1, 64):
                first.with_stem(str(copy)).hardlink_to(first)
        vision = importlib.import_module("torchvision" if package == "torch" else "paddle_dist.vision")
        kind, t = vision.datasets.ImageFolder if package == "torch" else vision.DatasetFolder, vision.transforms
        steps = [t.Resize(256), t.CenterCrop(224), t.ToTensor(), t.Normalize([0.49, 0.46, 0.41], [0.23, 0.22, 0.23])]
        self.files = kind(folder, transform=t.Compose(steps))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        return self.files[index]


DATASETS: dict[str, Any] = {"small": Small, "images": Images, "jpegs": Jpegs}
MODULES = {compare.OURS: "paddle_dist.io", "torch": "torch.utils.data"}


def measure(package: str, dataset: str, workers: int, seconds: float, folder: Path) -> None:
    data = Jpegs(package, folder) if dataset == "jpegs" else DATASETS[dataset]()
    make = importlib.import_module(MODULES[package]).DataLoader
    loader = make(data, batch_size=data.batch_size, shuffle=True, num_workers=workers)
    result = sum(float(np.from_dlpack(x).reshape(len(x), -1).sum(1) @ np.from_dlpack(y)) for x, y in loader)
    epochs: list[float] = []
    while not epochs or sum(epochs) < seconds:
        start = time.perf_counter()
        for _ in loader:
            pass
        epochs.append(time.perf_counter() - start)
    w.report({"batches_per_s": len(loader) / statistics.median(epochs), "result": result})


def contest(dataset: str, workers: int, pythons: dict[str, str], args: argparse.Namespace) -> float | None:
    """Prints a row for each contender, and returns our rate over PyTorch's if both ran."""
    flags = [__file__, dataset, "--workers", str(workers), "--seconds", str(args.seconds), "--measure"]
    rounds: dict[str, list[compare.Figures]] = {name: [] for name in pythons}
    for name in [*pythons] * args.rounds:
        rounds[name].append(compare.run([pythons[name], *flags, name]))
    rates = {name: statistics.median(figures["batches_per_s"] for figures in runs) for name, runs in rounds.items()}
    for name, rate in rates.items():
        print(f"{dataset:8}{workers} workers  {name:12}{rate:10.1f} batches/s")
    if "torch" not in rates:
        return None
    result, expected = (rounds[name][0]["result"] for name in (compare.OURS, "torch"))
    if not np.isclose(result, expected, rtol=compare.TOLERANCE["float32"]):
        sys.exit(f"{dataset}: the result is {result}, and torch's is {expected}")
    return rates[compare.OURS] / rates["torch"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="+", choices=DATASETS)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    parser.add_argument("--seconds", type=float, default=2.0, help="least timed length of one run")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender; the median counts")
    parser.add_argument("--at-least", type=float, default=0, help="fail below this ratio, or if there is none")
    parser.add_argument(
        "--peer-python", type=compare.program, default=sys.executable, help="a Python with PyTorch and torchvision"
    )
    parser.add_argument("--measure", choices=MODULES, help="run only this contender, once, in this process")
    args = parser.parse_args()
    if args.rounds < 1 or min(args.workers) < 0:
        parser.error("--rounds must be 1 or more, and --workers 0 or more")
    if args.measure:
        with tempfile.TemporaryDirectory() as folder:
            return measure(args.measure, args.datasets[0], args.workers[0], args.seconds, Path(folder))
    print(f"{compare.CORES} cores of {compare.processor()}")
    pythons = {compare.OURS: sys.executable}
    if "torch" in compare.installed_peers(args.peer_python):
        pythons["torch"] = args.peer_python
    cases = [(dataset, workers) for dataset in args.datasets for workers in args.workers]
    ratios = {case: contest(*case, pythons, args) for case in cases}
    if known := [
        f"{dataset} with {workers} workers {ratio:.2f}" for (dataset, workers), ratio in ratios.items() if ratio
    ]:
        print("times PyTorch:", ", ".join(known))
    sys.exit(any((ratio or 0) < args.at_least for ratio in ratios.values()))


if __name__ == "__main__":
    main()
