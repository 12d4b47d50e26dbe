"""The script of each rank that paddle.distributed.spawn starts. Its argument is a file with the function to call."""

import multiprocessing.spawn
import os
import pickle
import sys

IMPORTING = "PADDLE_DIST_SPAWN_IMPORTING"


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        # The parent's search path and main module come first, since the function may be found only through them.
        os.environ[IMPORTING] = "1"
        multiprocessing.spawn.prepare(pickle.load(file))
        function, args = pickle.load(file)
        del os.environ[IMPORTING]
    function(*args)


if __name__ == "__main__":
    main()
