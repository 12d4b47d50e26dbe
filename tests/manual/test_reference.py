"""scripts/reference describes the package, and notices when the manual's list of names does not."""

import inspect
import shutil
import subprocess
import sys

from manual_checks import ROOT, environment

import paddle_dist as paddle


def test_a_stale_list_is_refused_and_then_rewritten(tmp_path):
    for name in "scripts/reference", "docs/reference.md":
        (tmp_path / name).parent.mkdir()
        shutil.copy(ROOT / name, tmp_path / name)
    page = tmp_path / "docs/reference.md"
    page.write_text(page.read_text().replace("`Linear`, ", ""))

    def reference(*arguments):
        command = [sys.executable, "scripts/reference", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment(tmp_path), capture_output=True, text=True)

    refused = reference("--check")
    assert refused.returncode == 1 and "out of date" in refused.stderr, refused.stderr
    done = reference("pages")
    assert done.returncode == 0, done.stderr
    assert page.read_text() == (ROOT / "docs/reference.md").read_text(), "run scripts/reference"

    written = {path.stem: path.read_text() for path in (tmp_path / "pages").iterdir()}
    namespaces = {f"paddle_dist.{name}" for name in paddle._NAMESPACES}
    assert not namespaces - set(written)
    assert "class Linear(in_features, out_features, " in written["paddle_dist.nn"]
    assert inspect.getdoc(paddle.io.ChainDataset) in written["paddle_dist.io"]
    assert "- `fit(train_data" in written["paddle_dist"]
    assert "## `Tensor`" not in written["paddle_dist.nn.init"]  # It only imports that.
