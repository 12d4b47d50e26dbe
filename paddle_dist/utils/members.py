"""Reads files out of an archive without unpacking it."""

import io
import os
import tarfile
import zipfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from paddle_dist.utils.archives import DAMAGE

# The contents, a file of their own, or their start and size in the archive.
_Place = bytes | Path | tuple[int, int]


class Members:
    """The wanted files of a tar or zip file, or of the folder that it was unpacked into, by their last `depth` names.

    With a depth of 0, by all their names. Those of a compressed one are kept in memory. No file stays open, so
    workers share no position in one.
    """

    def __init__(self, path: str | os.PathLike[str], wanted: Callable[[str], object], depth: int = 1) -> None:
        self.path, self._places = os.path.abspath(path), dict[str, _Place]()

        def key(name: str) -> str | None:
            parts = [part for part in name.split("/") if part not in ("", ".")]
            is_litter = not parts or parts[-1].startswith("._")  # macOS keeps a file's attributes in such a twin.
            return last if not is_litter and wanted(last := "/".join(parts[-depth:])) else None

        try:
            self._places.update((self._of_folder if os.path.isdir(path) else self._of_archive)(key))
        except DAMAGE as error:
            raise ValueError(
                f"{self.path!r} is damaged, cut short or not a tar or zip file; fetch it again."
            ) from error

    def _of_folder(self, key: Callable[[str], str | None]) -> Iterator[tuple[str, _Place]]:
        files = sorted(Path(self.path).rglob("*"), key=str)
        return ((name, file) for file in files if (name := key(str(file))) and file.is_file())

    def _of_archive(self, key: Callable[[str], str | None]) -> Iterator[tuple[str, _Place]]:
        try:
            tar = tarfile.open(self.path)  # noqa: SIM115
        except tarfile.ReadError:
            with zipfile.ZipFile(self.path) as zipped:
                for entry in zipped.infolist():
                    if not entry.is_dir() and (name := key(entry.filename)):
                        yield name, zipped.read(entry)
            return
        with tar:
            is_plain = isinstance(tar.fileobj, io.BufferedReader)
            for member in tar:
                if (name := key(member.name)) and (file := tar.extractfile(member)):
                    in_place = is_plain and member.isreg() and not member.issparse()
                    yield name, (member.offset_data, member.size) if in_place else file.read()
            while tar.fileobj and tar.fileobj.read(1 << 16):  # A compressed file's checksum is at its end.
                pass

    def __iter__(self) -> Iterator[str]:
        """The names, in the archive's order."""
        return iter(self._places)

    def names(self) -> list[str]:
        return sorted(self._places)

    def require(self, names: Collection[str]) -> None:
        if missing := [name for name in names if name not in self._places]:
            raise ValueError(f"{self.path!r} has no {missing[0]}; it is incomplete, or is another dataset.")

    def read(self, name: str) -> bytes:
        self.require([name])
        place = self._places[name]
        if isinstance(place, tuple):
            with open(self.path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), place[1], place[0])
        return place if isinstance(place, bytes) else place.read_bytes()
