"""The random numbers that a dataset sees when a loader has workers."""

import contextlib
import itertools
import random
from collections.abc import Iterator

import numpy as np

from paddle_dist.collectives import environment
from paddle_dist.tensor.random import tensors


class BatchStreams:
    """One pass over a dataset. Each batch draws from NumPy and `random` afresh, however the script has seeded them.

    Streams follow from paddle.seed(). They differ between batches, passes and ranks that take different data, and agree
    between ranks that share a batch.
    """

    def __init__(self) -> None:
        self._key = tensors.seed, tensors.next_draw(), environment.data_share()[0]
        self._batches = itertools.count()

    @contextlib.contextmanager
    def next_batch(self) -> Iterator[None]:
        words = np.random.SeedSequence([*self._key, next(self._batches)]).generate_state(8)
        outer = np.random.get_state(), random.getstate()
        np.random.seed(words[:4])
        random.seed(words[4:].tobytes())
        try:
            yield
        finally:
            np.random.set_state(outer[0])
            random.setstate(outer[1])
