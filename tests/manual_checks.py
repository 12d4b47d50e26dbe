"""Does what a reader of the manual would: runs a page's code, types its commands and follows its links.

A page's Python blocks are one script, which runs in a scratch folder with copies of examples/ and configs/, on the CPU,
seeded and without a network. A comment on a line that calls `print` is what it prints. A `console` block is run too,
and its stdout compared; a script that it names is the page's code so far. In shown output `...` stands for anything.
The commands of `sh` blocks are only parsed. These comments can stand before a block:

    <!-- set-up              Hidden Python, up to a line with `-->`.
    <!-- ranks: N -->        A new script begins here, and runs on N ranks: with 1, under plain `python`.
    <!-- not run: REASON --> The block needs a GPU, a cluster or a download. Only its names are checked.
"""

import contextlib
import functools
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tokenize
from pathlib import Path
from urllib.parse import unquote, urlsplit

from manual_pages import Page

from paddle_dist.cli import make_parser
from paddle_dist.launch.config import read_config

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = {"python": [sys.executable], "paddle-dist": [sys.executable, "-m", "paddle_dist.cli"]}
_FOR_CLUSTERS = {"submit", "status", "logs", "stop"}
_OUR_FILE = re.compile(r"(?:benchmarks|configs|examples|scripts|tests)/[\w./-]+")

read = functools.cache(Page.read)


def environment(home):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PADDLE_", "FLAGS_", "RAY_"))}
    return env | {"HOME": str(home), "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


def run_code(page, folder):
    for name in "examples", "configs":
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "tests/manual_script.py", folder)
    script = _Script(page, folder, 1)
    for block in page.blocks:
        if block.ranks:
            script.finish()
            script = _Script(page, folder, block.ranks)
        if block.language == "python":
            script.add(block)
        elif block.language == "console" and not block.not_run:
            for words, shown in block.commands():
                script.run_as(words, shown, f"{page.path.name}:{block.line}")
    script.finish()


class _Script:
    """Python blocks in one file, each at its line of the page, so that a traceback points into the page."""

    def __init__(self, page, folder, ranks):
        self.name, self.folder, self.ranks = page.path.name, folder, ranks
        self.env = environment(folder)
        self.source = "from manual_script import check_names as _check_names, print\n"
        self.shown, self.due = {}, False

    def add(self, block):
        self.source += "\n" * (block.line - 1 - self.source.count("\n"))
        self.source += f"_check_names({block.text!r}, globals())\n" if block.not_run else block.text
        self.due = True
        for token in () if block.not_run else tokenize.generate_tokens(io.StringIO(block.text).readline):
            if token.type == tokenize.COMMENT and token.line.lstrip().startswith("print("):
                self.shown[block.line + token.start[0] - 1] = token.string[1:]

    def finish(self):
        if self.due:
            program = ["python"] if self.ranks == 1 else ["paddle-dist", "launch", "--nproc", str(self.ranks)]
            self.run_as([*program, f"{self.name}.py"], "...", self.name)

    def run_as(self, words, shown, where):
        remote = words[0] not in PROGRAMS or _FOR_CLUSTERS & set(words[1:2]) or "--address" in words
        assert not remote, f"{where}: only python and paddle-dist on this machine are run; mark it `not run`"
        scripts = [word for word in words if re.fullmatch(r"[\w.-]+\.py", word)]
        if scripts:
            (self.folder / scripts[0]).write_text(self.source)
        (notes := self.folder / "printed.jsonl").write_text("")
        command = [*PROGRAMS[words[0]], *words[1:]]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, f"{where}: `{' '.join(words)}` failed:\n{done.stderr[-4000:]}"
        assert _fits(_by_rank(done.stdout), _by_rank(shown)), f"{where} shows\n{shown}but it prints\n{done.stdout}"
        if scripts:
            printed = [json.loads(line) for line in notes.read_text().splitlines()]
            for line, comment in self.shown.items():
                texts = [text for at, text in printed if at == line]
                assert any(_fits(x, comment) for x in texts), f"{self.name}:{line} shows{comment}, but prints {texts}"
            self.due = False


def _by_rank(text):
    """Each rank's lines keep their order, but those of different ranks may come in any."""
    return "\n".join(sorted(text.splitlines(), key=lambda line: re.findall(r"^\[rank \d+\]", line)))


def _fits(text, shown):
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(pattern, " ".join(text.split()))


def check_commands(page):
    for block in page.blocks:
        for words, _ in block.commands():
            _check_command(words, f"{page.path.name}:{block.line}: `{' '.join(words)}`")
    for span in page.spans:
        words, where = span.split(), f"{page.path.name}: `{span}`"
        if words[:1] == ["paddle-dist"]:  # In prose a command has gaps, so only its names and options are checked.
            names = re.match(r"paddle-dist((?: [a-z]+(?= |$))*)", span)[1].split()
            ours = span.partition(".py")[0]
            _check_options(ours.split(), _parse([*names[: 1 + (names[:1] == ["checkpoint"])], "--help"], where), where)
        if words[:1] in (["paddle-dist"], ["python"]):
            _check_files(words, where)


def _check_command(words, where):
    if words[0] == "paddle-dist":
        _parse(words[1:], where)
    _check_files(words, where)


def _parse(arguments, where):
    """Gives what the real parser prints for these arguments, which it must accept."""
    with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(said):
        try:
            make_parser().parse_args(arguments)
        except SystemExit as end:
            assert end.code == 0, f"{where}: {said.getvalue().splitlines()[-1]}"
    return said.getvalue()


def _check_files(words, where):
    """The repository's files exist, its configs can be read, and its scripts know the options that follow them."""
    for at, word in enumerate(words):
        if found := _OUR_FILE.match(word):
            path = ROOT / found[0]
            assert path.exists(), f"{where}: there is no {found[0]}"
            if words[at - 1] == "--config":
                read_config(str(path))
            elif word == found[0] and path.suffix == ".py" and path.parent.name != "tests":
                source = path.read_text()
                beside = [path.with_stem(name) for name in re.findall(r"^(?:import|from) (\w+)", source, re.MULTILINE)]
                _check_options(words[at:], source + "".join(x.read_text() for x in beside if x.exists()), where)


def _check_options(words, text, where):
    known = set(re.findall(r"--[\w-]+", text))
    unknown = [word for word in words if word.startswith("--") and word.partition("=")[0] not in known]
    assert not unknown, f"{where}: there is no option {unknown[0]}"


def check_links(page):
    for link in page.links:
        address = urlsplit(link)
        if not address.scheme:
            target = page.path.parent / unquote(address.path) if address.path else page.path
            assert target.exists(), f"{page.path.name}: {link} leads nowhere"
            if address.fragment and target.suffix == ".md":
                assert unquote(address.fragment) in read(target).anchors, f"{page.path.name}: {link} has no heading"
