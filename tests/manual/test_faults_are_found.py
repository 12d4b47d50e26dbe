"""The checks of the manual fail on pages that are wrong."""

import pytest
from manual_checks import check_commands, check_links, read, run_code


def block(language, text, mark=""):
    return f"{mark}\n```{language}\n{text}\n```\n"


NOT_RUN = "<!-- not run: it needs a GPU -->"
FAULTS = {
    r"page.md.py\", line 8.*NameError": block("python", "x = 1") + block("python", "y"),
    r"page.md:4 shows 3, but prints \['2": block("python", "print(1 + 1)  # 3"),
    r"shows 2, but prints \[\]": block("python", "if False:\n    print(2)  # 2"),
    r"shows\n3\nbut it prints\n2": block("python", "print(2)") + block("console", "$ python a.py\n3"),
    r"\[rank 1\] ZeroDivisionError": block(
        "python", "import os\n1 / (1 - int(os.environ['PADDLE_TRAINER_ID']))", "<!-- ranks: 2 -->"
    ),
    r"reaches for 127.0.0.1": block("python", "import socket\nsocket.getaddrinfo('127.0.0.1', 0)"),
    r"mark it `not run`": block("console", "$ true"),
    r"SyntaxError": block("python", "return", NOT_RUN),
    r"'model' is not defined": block("python", "model.train()", NOT_RUN),
    r"no attribute 'sine'": block("python", "import math\nmath.sine(1)", NOT_RUN),
    r"unexpected keyword argument 'size'": block("python", "import shlex\nshlex.split('', size=1)", NOT_RUN),
    r"a comment must be": block("python", "pass", "<!-- not run -->"),
    r"right before its block": f"{NOT_RUN}\n\nProse.\n",
    r"the language 'py'": block("py", "pass"),
    r"unrecognized arguments: --procs": block("sh", "scripts/run paddle-dist launch \\\n  --procs 2 a.py"),
    r"invalid choice: 'start'": "`paddle-dist start`",
    r"no option --yaml": "`paddle-dist version --yaml`",
    r"no configs/4d.yaml": block("sh", "paddle-dist launch --config configs/4d.yaml a.py"),
    r"no option --step\b": block("sh", "python examples/train_gpt.py --step 1"),
    r"other.md leads nowhere": "| A |\n| --- |\n| [a](other.md) |",
    r"#title-1 has no heading": "[a](#title) [b](page.md#title-1)",
}


def check(folder, text):
    (folder / "page.md").write_text(f"# Title\n{text}")
    page = read(folder / "page.md")
    check_links(page)
    check_commands(page)
    run_code(page, folder)


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_fault_is_found(complaint, tmp_path):
    with pytest.raises(AssertionError, match=f"(?s){complaint}"):
        check(tmp_path, FAULTS[complaint])


def test_hidden_code_runs_and_marked_code_does_not(tmp_path):
    text = block("python", "print([x, 2, 3])  # [1, ...]", "<!-- set-up\nx = 1\n-->")
    text += block("python", "raise SystemExit(x)", NOT_RUN) + block("python", "open('made', 'w')")
    check(tmp_path, text)
    assert (tmp_path / "made").exists()
