"""Reads and writes audio files, through libsndfile. The standard library writes 16-bit WAV, with fewer copies."""

import contextlib
import functools
import io
import os
import re
import warnings
import wave
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import IO, Any

import numpy as np

from paddle_dist import _core
from paddle_dist.framework.streams import replacing
from paddle_dist.tensor import Tensor, to_tensor
from paddle_dist.tensor.widths import wide

File = str | os.PathLike[str] | IO[bytes]

# libsndfile's subtypes, as an encoding and the bits of a sample. Others, such as VORBIS, have no bits.
_ENCODINGS = {
    "PCM_16": ("PCM_S", 16),
    "PCM_24": ("PCM_S", 24),
    "PCM_32": ("PCM_S", 32),
    "PCM_S8": ("PCM_S", 8),
    "PCM_U8": ("PCM_U", 8),
    "FLOAT": ("PCM_F", 32),
    "DOUBLE": ("PCM_F", 64),
    "ULAW": ("ULAW", 8),
    "ALAW": ("ALAW", 8),
}
_OGG_BLOCK = 1 << 16  # Frames in one write. The Vorbis encoder keeps them on its stack.
_MOST_WAVE_BYTES = 1 << 31  # In all, and in a second. The header counts both in 32 bits.
_EXTENSIONS = {"AIF": "AIFF", "OGA": "OGG", "OPUS": "OGG", "SPH": "NIST"}
# libsndfile reads what there is of a file that was cut short, and says so only in its log.
_SHORTFALL = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
# What a program that writes to a pipe puts for the size, since it cannot go back: about 2 or 4 GiB.
_UNKNOWN_SIZES = range(0x7F000000, 0x80000100), range(0xFFFFFF00, 1 << 32)


@dataclass
class AudioInfo:
    """`num_samples` counts those of one channel. A lossy encoding has 0 `bits_per_sample`."""

    sample_rate: int
    num_samples: int
    num_channels: int
    bits_per_sample: int
    encoding: str


def _soundfile(call: str) -> ModuleType:
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise ImportError(f"{call} needs soundfile ({error}); run `pip install 'paddle-dist[audio]'`.") from error
    return soundfile  # type: ignore[no-any-return]


@contextlib.contextmanager
def _opened(call: str, file: File) -> Iterator[Any]:
    """Inside it, an EOFError says how the file is incomplete."""
    library = _soundfile(call)
    source = os.fspath(file) if isinstance(file, os.PathLike) else file
    try:
        sound = library.SoundFile(os.fsencode(source) if isinstance(source, str) and os.name == "posix" else source)
    except library.LibsndfileError as error:
        cause = f"is not audio in a known format, or its header is damaged or cut short ({error.error_string})"
        if isinstance(source, str):
            with open(source, "rb") as raw:  # It raises the system's own error for one that is missing.
                cause = cause if raw.read(1) else "is empty: it has 0 bytes"
        raise ValueError(f"{call}: {source!r} {cause}.") from None
    try:
        with sound:
            if sound.frames >= 1 << 62:
                raise ValueError(
                    f"{call}: the header of {source!r} gives no length, as in a stream; encode it to a file."
                )
            yield sound
    except library.LibsndfileError as error:
        raise ValueError(f"{call}: {source!r} is damaged or cut short ({error.error_string or error.code}).") from None
    except EOFError as error:
        raise ValueError(f"{call}: {source!r} is cut short or unfinished: {error}.") from None


def _require_whole(sound: Any) -> None:
    log, advice = sound.extra_info, f"load() reads what there is with num_frames={sound.frames}"
    for promised, found in (map(int, sizes) for sizes in _SHORTFALL.findall(log)):
        if promised > found + 1 and not any(promised in sizes for sizes in _UNKNOWN_SIZES):
            raise EOFError(f"its header promises {promised} bytes, and {found} are there; {advice}")
    if "lacks an end-of-stream bit" in log and "Junk after the last page" in log:
        raise EOFError(f"it ends in the middle of a page; {advice}")
    if not sound.frames and re.search(r"Unknown chunk marker|Have 0 marker|^RIFF : \d+ \(should", log, re.MULTILINE):
        raise EOFError("its header counts no samples and does not match its size, as when a recording is interrupted")


def info(filepath: File) -> AudioInfo:
    """What the header of an audio file says."""
    with _opened("audio.info", filepath) as sound:
        _require_whole(sound)
        encoding, bits = _ENCODINGS.get(sound.subtype, (sound.subtype, 0))
        return AudioInfo(sound.samplerate, sound.frames, sound.channels, bits, encoding)


def load(
    filepath: File, frame_offset: int = 0, num_frames: int = -1, normalize: bool = True, channels_first: bool = True
) -> tuple[Tensor, int]:
    """The float32 samples, as [channels, frames] or else [frames, channels], and the sample rate.

    Integer samples are scaled to [-1, 1), or without `normalize` keep their signed values. It reads up to `num_frames`
    from `frame_offset` on; -1 means all.
    """
    if frame_offset < 0 or num_frames < -1:
        raise ValueError(
            f"audio.load: frame_offset={frame_offset} must be 0 or more, and num_frames={num_frames} -1 or more."
        )
    with _opened("audio.load", filepath) as sound:
        start = min(frame_offset, sound.frames)
        if not 0 <= num_frames <= sound.frames - start:
            _require_whole(sound)
            num_frames = sound.frames - start
        if start:
            sound.seek(start)
        subtype, rate = sound.subtype, sound.samplerate
        samples = sound.read(num_frames, "int16" if subtype == "PCM_16" else "float32", always_2d=True)
        # The length of an MP3 file with no index is an estimate.
        if len(samples) < num_frames * (0.99 if sound.format == "MP3" else 1):
            raise EOFError(f"its header promises {sound.frames} frames, and {start + len(samples)} are there")
    scale = 1 / 32768 if subtype == "PCM_16" else 1.0
    if not normalize and subtype.startswith("PCM"):
        scale *= 1 << (_ENCODINGS[subtype][1] - 1)
    x = to_tensor(samples)
    x = _core.contiguous(x.t() if channels_first else x).astype("float32")
    return x if scale == 1 else x.multiply_(scale), rate


@functools.lru_cache(64)
def _format(library: ModuleType, ending: str) -> str:
    return _EXTENSIONS.get(ending, ending if ending in library.available_formats() else "WAV")


@functools.cache
def _subtype(library: ModuleType, format: str, encoding: str | None, bits: int | None) -> str:
    usable = library.available_subtypes(format)
    if encoding is None and bits in (None, 16):
        return "PCM_16" if "PCM_16" in usable else str(library.default_subtype(format))
    named = [name for name, (kind, _) in _ENCODINGS.items() if encoding in (None, kind) and name in usable]
    named = named or [name for name in usable if encoding in (name, name.replace("_", ""))]
    # 16 is the default, so it gives way to an encoding that has no such size.
    sized = [name for name in named if _ENCODINGS.get(name, ("", 0))[1] == bits] or named * (bits in (None, 16))
    if not sized:
        choices = ", ".join(f"{_ENCODINGS[name]}" if name in _ENCODINGS else repr(name) for name in usable)
        raise ValueError(
            f"audio.save: {format} has no encoding={encoding!r} with bits_per_sample={bits}, only {choices}."
        )
    return sized[0]


def _samples(x: Tensor, subtype: str) -> np.ndarray[Any, Any]:
    """As libsndfile takes them. Integers are made here, since it would round them down."""
    encoding, bits = _ENCODINGS.get(subtype, (subtype, 0))
    if x.dtype.label in ("int16", "int32"):
        if encoding == "PCM_S" and bits >= 8 * x.dtype.itemsize:
            return x.numpy()
        x = x.astype("float64") / (1 << (8 * x.dtype.itemsize - 1))
    elif not x.dtype.is_floating_point:
        raise TypeError(f"audio.save: src must hold floats, int16 or int32, not {x.dtype.label}.")
    x = wide(x)
    if encoding == "PCM_F" or not x.size:
        return x.numpy()
    if not (peak := max(x.max().item(), -x.min().item())) <= 1:
        if not np.isfinite(peak):
            raise ValueError(f"audio.save: src holds {peak}, which only encoding='PCM_F' can store.")
        warnings.warn(f"audio.save: samples reach {peak:g}, and are clipped to [-1, 1].", stacklevel=3)
    if not encoding.startswith("PCM"):
        return x.clip(-1, 1).numpy()
    top, width = 1 << (bits - 1), 16 if bits <= 16 else 32
    codes = ((x.astype("float64") if bits == 32 else x) * top).clip_(-top, top - 1)
    if bits == 16:  # Towards zero, which gives Paddle's bytes at the one size that it writes.
        return codes.astype("int16").numpy()
    return (_core.rint(codes).astype(f"int{width}") * (1 << (width - bits))).numpy()


def save(
    filepath: File,
    src: Tensor,
    sample_rate: int,
    channels_first: bool = True,
    encoding: str | None = None,
    bits_per_sample: int | None = 16,
) -> None:
    """Writes floats in [-1, 1], or int16 or int32 samples, in the format that the name's ending says, or else as WAV.

    `encoding` is 'PCM_S', 'PCM_U', 'PCM_F', 'ULAW', 'ALAW' or a subtype of soundfile's. The file appears whole.
    """
    library, x = _soundfile("audio.save"), src.detach() if isinstance(src, Tensor) else to_tensor(src)
    if x.ndim not in (1, 2) or sample_rate != int(sample_rate) or not 0 < sample_rate < 1 << 31:
        raise ValueError(
            f"audio.save: src of shape {x.shape} must have 1 or 2 axes, and sample_rate={sample_rate} be a whole "
            "number above 0."
        )
    x = x[:, None] if x.ndim == 1 else x.t() if channels_first else x
    if not 1 <= x.shape[1] <= 1024:
        raise ValueError(
            f"audio.save: with channels_first={channels_first} src has {x.shape[1]} channels; 1 to 1024 fit."
        )
    path = os.fspath(filepath) if isinstance(filepath, str | os.PathLike) else None
    ending = os.path.splitext(path or str(getattr(filepath, "name", "")))[1][1:].upper()
    format = _format(library, ending)
    subtype = _subtype(library, format, encoding or ("OPUS" if ending == "OPUS" else None), bits_per_sample)
    if not x.size and (format in ("FLAC", "MP3") or subtype == "OPUS"):
        raise ValueError(f"audio.save: src has no frames, and {ending} needs some; a .wav file can be empty.")
    samples, rate = _samples(x, subtype), int(sample_rate)
    target: Any = contextlib.nullcontext(filepath) if path is None else replacing("audio.save", path, synced=False)
    fits = samples.size and max(len(samples), rate) * 2 * x.shape[1] < _MOST_WAVE_BYTES
    with target as file:
        if fits and (format, subtype) == ("WAV", "PCM_16"):
            with wave.open(file, "wb") as sound:
                sound.setparams((x.shape[1], 2, rate, len(samples), "NONE", ""))
                sound.writeframes(np.ascontiguousarray(samples).data)
        else:
            file.write(_encoded(library, samples, rate, subtype, format).getbuffer())


def _encoded(library: ModuleType, samples: np.ndarray[Any, Any], rate: int, subtype: str, format: str) -> io.BytesIO:
    """In memory, since libsndfile cannot pass on a Python file's errors."""
    encoded, channels = io.BytesIO(), samples.shape[1]
    try:
        with library.SoundFile(encoded, "w", rate, channels, subtype, format=format) as sound:
            for block in np.split(samples, range(_OGG_BLOCK, len(samples) if format == "OGG" else 0, _OGG_BLOCK)):
                sound.write(block)
    except library.LibsndfileError as error:
        raise ValueError(
            f"audio.save: {channels} channels of {subtype} at {rate} Hz cannot be written as {format} "
            f"({error.error_string})."
        ) from None
    return encoded
