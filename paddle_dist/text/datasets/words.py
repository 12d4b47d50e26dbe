"""What the text datasets share: lines, vocabularies and the numbers of words."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Vocabulary = dict[Any, int]
UNKNOWN = "<unk>"


def lines_of(data: bytes, name: str, encoding: str = "utf-8-sig") -> list[str]:
    """Unlike str.splitlines(), it does not also break at separators such as U+0085, which real sentences hold."""
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"Line {line} of {name} is not UTF-8; save the file in that encoding.") from None
    lines = (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")
    return lines if lines[-1] else lines[:-1]


def numbered(words: Iterable[Any]) -> Vocabulary:
    return dict(zip(words, itertools.count()))


def listed(lines: Iterable[str]) -> Vocabulary:
    """From a file with a word on each line, whose number is that of the line."""
    return {word: number for number, line in enumerate(lines) if (word := line.strip())}


def frequent(counts: Counter[Any], cutoff: float) -> Vocabulary:
    """The words that come more than `cutoff` times, by their count and then their spelling, and last UNKNOWN."""
    kept = sorted((word for word, count in counts.items() if count > cutoff), key=os.fsencode)
    return numbered([*sorted(kept, key=counts.__getitem__, reverse=True), UNKNOWN])


def ids_of(words: Iterable[Any], vocabulary: Mapping[Any, int], unknown: int) -> list[int]:
    return list(map(vocabulary.get, words, itertools.repeat(unknown)))


def arrays(fields: Iterable[Any]) -> tuple[Ids, ...]:
    return tuple([np.array(field, np.int64) for field in fields])
