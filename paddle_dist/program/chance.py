"""Python's and NumPy's random numbers, which a program cannot draw. Trials at their extremes show if they matter."""

import contextlib
import pickle
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

# The Mersenne Twister gives its 624 words in turn, each through a fixed scrambling. These come out as 64 and as
# 2**32 - 65, so that uniform numbers are within 3e-8 of 0 and of 1.
EXTREMES = 0x00000040, 0x12DD9BF3
_WORDS = 624


class Generators:
    """The two global generators, and those among `held`."""

    def __init__(self, held: Iterable[object]) -> None:
        kinds = random.Random, np.random.RandomState, np.random.Generator
        own = (each for each in held if isinstance(each, kinds) and not isinstance(each, random.SystemRandom))
        self._all: list[Any] = [random, np.random, *own]

    def states(self) -> list[bytes]:
        return [pickle.dumps(_state_of(each)) for each in self._all]

    def moved_since(self, states: list[bytes]) -> list[Any]:
        return [each for each, now, then in zip(self._all, self.states(), states, strict=True) if now != then]


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.setstate(state) if isinstance(state, tuple) else generator.set_state(state)


def _loaded(state: Any, word: int) -> Any:
    """A state that gives only that word for a while. One of another algorithm stays as it is."""
    if isinstance(state, tuple):
        return state[0], (word,) * _WORDS + (0,), None
    if state["bit_generator"] == "MT19937":
        return state | {"state": {"key": np.full(_WORDS, word, np.uint32), "pos": 0}}
    return state


@contextlib.contextmanager
def giving(word: int, generators: list[Any]) -> Iterator[None]:
    """A block in which they give one of the EXTREMES, and after which they go on as if it had not been."""
    states = [_state_of(each) for each in generators]
    for each, state in zip(generators, states, strict=True):
        _set_state(each, _loaded(state, word))
    try:
        yield
    finally:
        for each, state in zip(generators, states, strict=True):
            _set_state(each, state)
