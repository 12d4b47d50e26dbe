"""Files with no name, which need no disk and end with their last user."""

import ctypes
import os

_MFD_CLOEXEC = 1
# Python's own memfd_create is missing from builds for old systems, such as conda's.
_libc = ctypes.CDLL(None, use_errno=True)


def memory_file(label: str) -> int:
    """A new descriptor, which other programs do not inherit."""
    descriptor: int = _libc.memfd_create(label.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
