"""Writes what `paddle_dist.version` reports about the source of a build.

Usage: build_info.py SOURCE_FOLDER OUTPUT_FILE
"""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path


def describe(source: Path) -> str:
    def git(*args: str) -> list[str]:
        return subprocess.run(["git", "-C", source, *args], capture_output=True, text=True).stdout.split()

    version = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    from_sdist = source / "cmake" / "sdist_info.txt"
    commit, is_tagged = "Unknown", False
    # The folder itself must be the checkout: one that merely lies inside some repository has no commit.
    if (source / ".git").exists() and shutil.which("git") and (head := git("rev-parse", "--verify", "HEAD")):
        commit = head[0]
        edited = git("status", "--porcelain", "--untracked-files=no")
        is_tagged = f"v{version}" in git("tag", "--points-at", "HEAD") and not edited
    elif from_sdist.exists():
        return from_sdist.read_text()
    return f"version = {version!r}\ncommit = {commit!r}\nis_tagged = {is_tagged}\n"


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(describe(Path(sys.argv[1])))
