"""The core beside the rest of a process: its threads, its start and its end."""

import subprocess
import sys
import textwrap

import pytest

HEAD = """
import threading, time
import numpy as np
import paddle_dist as paddle

paddle.set_device("cpu")
w = paddle.ones([200, 200])
w.stop_gradient = False

class Same(paddle.autograd.PyLayer):
    forward = staticmethod(lambda ctx, x: x + 0)
    backward = staticmethod(lambda ctx, grad: grad)
"""


def run(script, head=HEAD, cwd=None):
    command = [sys.executable, "-c", head + textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=cwd)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_daemon_threads_inside_backward_let_the_process_end_well():
    run("""
        def work(hook):
            while True:
                y = Same.apply(w * paddle.from_numpy(np.ones((200, 200), "float32")))
                y.register_hook(hook)
                y.sum().backward()

        for hook in [abs, abs, lambda grad: time.sleep(0.001)]:
            threading.Thread(target=work, args=[hook], daemon=True).start()
        time.sleep(0.1)
    """)


def test_threads_that_race_through_one_graph_get_an_error_and_no_crash():
    output = run("""
        def backward(loss):
            try:
                loss.backward()
            except RuntimeError as error:
                errors.append("retain_graph" in str(error))

        errors = []
        for _ in range(200):
            loss = ((w * w).tanh() * w).tanh().sum()
            threads = [threading.Thread(target=backward, args=[loss]) for _ in range(3)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        print(set(errors))
    """)
    assert output == "{True}\n"


@pytest.mark.parametrize("line", ["w.register_hook(lambda grad: None); y = w * 2", "y = Same.apply(w)"])
def test_a_live_tape_does_not_keep_open_files_from_being_flushed_at_exit(line, tmp_path):
    run(f"log = open('log', 'w'); log.write('kept'); {line}", cwd=tmp_path)
    assert (tmp_path / "log").read_text() == "kept"


def test_import_ignores_what_python_ignores_in_the_path():
    assert run("import sys; sys.path.append(None); import paddle_dist; print('imported')", head="") == "imported\n"
