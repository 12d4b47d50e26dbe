"""Times the most used ops beside PyTorch: forward, and forward with backward, on small, large and strided inputs.

A strided input is a large one, transposed. The two frameworks take turns, and the best window of each counts, if their
results agree. It fails if a geometric mean misses its goal, if a row is under 0.8, or if a call does not work.

    python benchmarks/ops.py
    python benchmarks/ops.py concat 'x[mask]' --inputs small strided
    python benchmarks/ops.py --rare --inputs small large
    python benchmarks/ops.py --large 50000 64 --dtype bfloat16
    python benchmarks/ops.py --device gpu --large 8192 4096
"""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from compare import CORES, HERE, OURS, environment, parse_with_peers, processor
from ops_rare import RARE
from ops_table import COMMON

CALLS = COMMON | RARE
GOALS = {"small": 2.0, "large": 1.3, "strided": 1.3}
FLOOR = 0.8
TOLERANCE = {"float64": 1e-6, "float32": 1e-3, "float16": 2e-2, "bfloat16": 5e-2}


class Failed(Exception):
    pass


class Contender:
    def __init__(self, python: str, package: str, args: argparse.Namespace, worker: str = "ops_worker.py") -> None:
        self.package = package
        command = [python, str(HERE / worker), package, args.device, args.dtype]
        pipe, variables = subprocess.PIPE, environment() | {"OMP_NUM_THREADS": str(args.threads)}
        self.process = subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe, text=True)

    def ask(self, *request: object) -> Any:
        assert self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"{self.package} did not answer; the peers come from the `bench` extra, or from --peer-python")
        if "error" in (answer := json.loads(line)):
            raise Failed(f"{self.package}: {answer['error']}")
        return answer["result"]


@dataclass(frozen=True)
class Row:
    name: str
    inputs: str
    backward: bool
    ours: float
    theirs: float
    note: str

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        what = f"{self.name:18}{self.inputs:9}{'backward' if self.backward else 'forward':9}"
        return f"{what}{1e6 * self.ours:11.2f}{1e6 * self.theirs:11.2f}{self.ratio:8.2f}  {self.note}".rstrip()


def check(ours: list[Any], theirs: list[Any], tolerance: float | None, peer: str = "PyTorch") -> None:
    if (shapes := [x["shape"] for x in ours]) != (expected := [x["shape"] for x in theirs]):
        raise Failed(f"the shapes are {shapes}, and {peer}'s are {expected}")
    for got, wanted in zip(ours, theirs, strict=True):
        error = np.abs(np.subtract(got["values"], wanted["values"])).max() if tolerance else 0
        if tolerance and not error <= tolerance * np.abs(wanted["values"]).max():
            raise Failed(f"the result is {error:.3g} away from {peer}'s")


def measure(
    name: str, inputs: str, backward: bool, us: Contender, them: Contender, args: argparse.Namespace
) -> Row | None:
    call = CALLS[name]
    case = *(args.small if inputs == "small" else args.large), inputs == "strided", backward
    if (ours := us.ask("prepare", call.ours, *case)) is None:
        return None
    theirs = them.ask("prepare", call.theirs or call.ours, *case)
    check(ours["results"], theirs["results"], TOLERANCE[args.dtype] if call.repeatable else None)
    turns = [[contender.ask("time", args.window / 1e3) for contender in (us, them)] for _ in range(args.rounds)]
    our_time, their_time = np.min(turns, axis=0)

    note = "PyTorch copies too, in place of its view" if call.copies else ""
    if theirs.get("shared"):
        note = "PyTorch copies the caller's gradient too, in place of sharing it"
    if theirs.get("transposed"):
        us.ask("prepare", f"({call.ours}).contiguous()", *case)
        them.ask("prepare", f"({call.theirs or call.ours}).contiguous()", *case)
        alike = them.ask("time", args.window / 1e3) / us.ask("time", args.window / 1e3)
        note = f"{alike:.2f} if both results are then put in row-major order"
    return Row(name, inputs, backward, our_time, their_time, note)


def summarise(rows: list[Row]) -> bool:
    """Whether the goals are met."""
    print("\nThe worst rows:", *sorted(rows, key=lambda row: row.ratio)[:10], "", sep="\n")
    under = [row for row in rows if row.ratio < FLOOR]
    met = not under
    for inputs, goal in GOALS.items():
        if ratios := [row.ratio for row in rows if row.inputs == inputs]:
            mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
            met &= mean >= goal
            print(f"{inputs}: {len(ratios)} rows, median {median:.2f}, geometric mean {mean:.2f}, goal {goal}")
    print(f"{len(under)} of {len(rows)} rows are under {FLOOR}")
    return met


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="the ops to time; by default the most used")
    parser.add_argument("--rare", action="store_true", help="time the less used ops instead")
    parser.add_argument("--inputs", nargs="+", choices=list(GOALS), default=list(GOALS))
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--dtype", choices=list(TOLERANCE), default="float32")
    parser.add_argument("--small", type=int, nargs=2, default=[8, 16], metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--large", type=int, nargs=2, default=[1536, 1000], metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--threads", type=int, default=CORES, help="on a busy machine, only 1 gives steady times")
    parser.add_argument("--window", type=float, default=10, help="milliseconds of one turn")
    args = parse_with_peers(parser)
    if unknown := [name for name in args.names if name not in CALLS]:
        parser.error(f"no row is named {', '.join(unknown)}; the names are {' '.join(CALLS)}")
    if args.threads < 1:
        parser.error("--threads must be 1 or more")
    if any(size < 6 or size % 2 for size in (*args.small, *args.large)):
        parser.error("sizes must be even, and 6 or more")
    return args


def main() -> None:
    args = parse_arguments()
    print(f"{args.threads} threads of {processor()}; {args.device} {args.dtype} {args.small} {args.large}")
    print(f"{'microseconds':36}{OURS:>11}{'PyTorch':>11}{'ratio':>8}")
    us, them = Contender(sys.executable, OURS, args), Contender(args.peer_python, "torch", args)
    rows, failed = [], []
    with us.process, them.process:
        for name in args.names or (RARE if args.rare else COMMON):
            try:
                for inputs in args.inputs:
                    for backward in (False, True)[: 1 + CALLS[name].backward]:
                        if row := measure(name, inputs, backward, us, them, args):
                            rows.append(row)
                            print(row, flush=True)
            except Failed as error:
                failed.append(name)
                print(f"{name:18}{inputs:9}failed: {error}", flush=True)
    met = summarise(rows)
    if failed:
        print("failed:", *failed)
    sys.exit(bool(failed) or not met)


if __name__ == "__main__":
    main()
