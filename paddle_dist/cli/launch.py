"""Run a script on several ranks, on this machine or on a Ray cluster."""

import argparse
import os
import signal
import sys

from paddle_dist.launch.job import Job, LaunchError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] script.py [args ...]"
    add = parser.add_argument
    add("--config", metavar="FILE", help="a YAML file with the job's layout; the options below override it")
    add("--nproc", type=int, metavar="P", help="ranks on each node (default: its GPUs, or 1 with none)")
    add("--nodes", type=int, metavar="N", help="run on N nodes of a Ray cluster")
    add(
        "--address",
        metavar="RAY",
        help="the cluster: HOST:PORT, ray://HOST:PORT, or 'local' for a throw-away one on this machine "
        "(default: $RAY_ADDRESS, or the one running here)",
    )
    add("--gpus", "--devices", type=_gpus, metavar="LIST", help="the GPUs to use on each node, as 0,1; or 'none'")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="how long a rank waits for another (default: $PADDLE_DIST_TIMEOUT, or 300)",
    )
    add(
        "--env",
        type=_variable,
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="set a variable for every rank; without a value, to the one it has here",
    )
    add("--exclude", action="append", default=[], metavar="GLOB", help="files not to ship to the nodes")
    add("command", nargs=argparse.REMAINDER, metavar="script.py [args ...]", help="passed to Python untouched")


def _gpus(text: str) -> list[int]:
    try:
        return [] if text == "none" else [int(index) for index in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected indices such as 0,1 or the word none, not {text!r}") from None


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not name:
        raise argparse.ArgumentTypeError("expected NAME or NAME=VALUE, but the name is empty")
    if not has_value and name not in os.environ:
        raise argparse.ArgumentTypeError(f"{name} is not set here; give it a value, as {name}=VALUE")
    return name, value if has_value else os.environ[name]


def _default_timeout() -> float:
    text = os.environ.get("PADDLE_DIST_TIMEOUT") or "300"
    try:
        return float(text)
    except ValueError:
        raise LaunchError(f"PADDLE_DIST_TIMEOUT must be a number of seconds, not {text!r}.") from None


def run(options: argparse.Namespace) -> int:
    from paddle_dist.launch.run import run

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    try:
        if not command:
            raise LaunchError("name the script to run, as in: paddle-dist launch --nproc 2 train.py")
        config = None
        if options.config is not None:
            from paddle_dist.launch.config import read_config

            config = read_config(options.config)
            for name, value in config.launch.items():
                if getattr(options, name) is None:
                    setattr(options, name, value)
            if options.nproc is None and (ranks := config.ranks()):
                options.nproc = max(ranks // max(options.nodes or 1, 1), 1)
        job = Job(
            script=command[0],
            args=command[1:],
            nproc=options.nproc,
            nodes=options.nodes,
            address=options.address,
            gpus=options.gpus,
            timeout=_default_timeout() if options.timeout is None else options.timeout,
            env=dict(options.env),
            exclude=options.exclude,
            config=config,
        )
        return run(job)
    except LaunchError as error:
        print(f"paddle-dist: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:  # before the ranks have started
        return 128 + signal.SIGINT
