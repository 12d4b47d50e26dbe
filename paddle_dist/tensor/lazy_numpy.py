"""NumPy, imported at first use: it takes several times as long to import as this whole package."""

from typing import TYPE_CHECKING

__all__ = ["np"]

if TYPE_CHECKING:
    import numpy as np
else:

    class _Lazy:
        def __getattr__(self, name: str) -> object:
            import numpy

            value = vars(self)[name] = getattr(numpy, name)
            return value

    np = _Lazy()
