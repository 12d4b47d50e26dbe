"""paddle.save and paddle.load."""

import contextlib
import io
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from paddle_dist.framework import envelope
from paddle_dist.framework.envelope import FormatError
from paddle_dist.framework.reading import Decoder
from paddle_dist.framework.writing import Encoder

PathOrBuffer = str | os.PathLike[str] | io.BytesIO


def _options(call: str, given: dict[str, Any], **defaults: bool) -> list[bool]:
    if unknown := sorted(given.keys() - defaults.keys()):
        raise ValueError(f"{call}: the options {unknown} are not supported; there are {list(defaults)}.")
    return [bool(given.get(name, default)) for name, default in defaults.items()]


def _as_path(call: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{call}: path is of type {type(path).__name__}; it must be a file's name or an io.BytesIO.")
    return os.fsdecode(path)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is whole and on disk. A crash leaves one of the two."""
    target = Path(path).resolve()
    if not os.path.basename(path) or (target.exists() and not target.is_file()):
        raise ValueError(f"save: {path!r} is a folder or a device; give the name of a file, such as model.pdparams.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def save(obj: object, path: PathOrBuffer, protocol: int = 4, **configs: Any) -> None:
    """Writes a state dict, a tensor or nested data to a file that both `load` and Paddle read.

    The file is replaced atomically, and its folder is made if needed. A tensor of which this rank holds only a part is
    refused, unless `allow_parts=True` says that every rank saves a file of its own.
    """
    allow_parts, binary = _options("save", configs, allow_parts=False, use_binary_format=False)
    if binary:
        raise NotImplementedError("save: use_binary_format is for static programs, and is not supported; leave it out.")
    if protocol not in (2, 3, 4):
        raise ValueError(f"save: protocol={protocol!r} must be 2, 3 or 4.")
    try:
        encoder = Encoder(obj, allow_parts)
    except RecursionError:
        raise ValueError("save: obj contains itself, or is nested too deeply.") from None
    try:
        with (
            contextlib.nullcontext(path) if isinstance(path, io.BytesIO) else replacing(_as_path("save", path)) as file
        ):
            envelope.write(file, lambda tally: encoder.write(tally, protocol))
    except OSError as error:
        raise OSError(error.errno, f"save: {error.strerror}", str(path)) from error


def load(path: PathOrBuffer, **configs: Any) -> Any:
    """Reads what `save` or Paddle wrote. Nothing in the file is ever run.

    Tensors come to the current device, or with `return_numpy=True` as arrays, in which bfloat16 is uint16.
    `keep_name_table=True` keeps the entry in which a state dict has its tensors' names.
    """
    return_numpy, keep_name_table = _options("load", configs, return_numpy=False, keep_name_table=False)
    with contextlib.ExitStack() as stack:
        if isinstance(path, io.BytesIO):
            file: IO[bytes] = path
            name = "the buffer"
        else:
            name = repr(_as_path("load", path))
            file = stack.enter_context(open(path, "rb"))
        start = file.tell()
        try:
            ours = envelope.verify(file)
            if not ours:
                _require_pickle(file.read(16))
                file.seek(start)
            return Decoder(file, ours, return_numpy, keep_name_table).contents()
        except FormatError as error:
            raise ValueError(f"load: {name} {error}.") from None
        except OSError:
            raise
        except MemoryError as error:
            raise MemoryError(f"load: {name} needs more memory than there is, or is damaged.") from error
        except Exception as error:  # Damage can make a pickle raise anything.
            raise ValueError(f"load: {name} is damaged or cut short: {type(error).__name__}: {error}") from error


def _require_pickle(start: bytes) -> None:
    if not start:
        raise FormatError("is empty, or has been read to its end")
    if not (start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05"):
        raise FormatError(f"was not written by paddle.save: it starts with {start!r}")
