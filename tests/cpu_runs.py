"""Tensors and fresh processes for the tests of the CPU backend."""

import os
import subprocess
import sys
import textwrap

import pytest

import paddle_dist as paddle

CPU = -1
pooled = pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="a sanitized core pools no memory")


def tensor(values, grad=False):
    return paddle.to_tensor(values, place="cpu", stop_gradient=not grad)


def run_python(code, **environment):
    head = "import os, resource, time, numpy as np, paddle_dist as paddle\nfrom paddle_dist import _core\n"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment
    command = [sys.executable, "-c", head + textwrap.dedent(code)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=100, check=False)


def output_of(code, **environment):
    done = run_python(code, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
