"""`paddle-dist submit`, `status`, `logs` and `stop`, from a machine outside a real cluster."""

import contextlib
import http.server
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
from hosts import Hosts
from launching import PRELUDE

from paddle_dist.launch import LaunchError, Submission

CLI = [sys.executable, "-m", "paddle_dist.cli"]
UNSET = ["env", "-u", "RAY_ADDRESS", "-u", "RAY_API_SERVER_ADDRESS", "-u", "RAY_AUTH_TOKEN_PATH"]


@pytest.fixture(scope="module")
def cluster():
    # A head whose PATH does not lead to Ray's Python, and which loses a client's server only when a test kills it.
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "GRPC_ENABLE_FORK_SUPPORT": "0"}
    with Hosts(2, services=True, env=env | {"RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S": "10"}) as hosts:
        yield hosts


@pytest.fixture
def user(cluster, folder):
    return User(cluster, folder)


class User:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder

    def write(self, source):
        (self.folder / "job.py").write_text(PRELUDE + textwrap.dedent(source))

    def start(self, *args, env=(), program=CLI):
        prefix = [*self.cluster.outside.enter, *UNSET, "env", f"RAY_ADDRESS={self.cluster.dashboard}", "env", *env]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
        return subprocess.Popen([*prefix, *program, *args], cwd=self.folder, **pipes)

    def __call__(self, *args, status=0, **options):
        return finish(self.start(*args, **options), status)


def finish(process, status):
    out, err = (stream.decode() for stream in process.communicate(timeout=100))
    assert process.returncode == status, out + err
    assert "Traceback" not in err
    return out, err


def test_a_job_gets_its_folder_and_text_untouched_and_its_own_status_comes_back(user, cluster):
    args = ["two words", "it's", '"', "$(touch x)", "`id`;", "a\nb", "träin 日本", "", "--no-wait", "\udcff"]
    secret = "made-up-" + os.urandom(6).hex()
    (user.folder / "data.txt").write_text("shipped")
    (user.folder / "link").symlink_to("data.txt")
    (user.folder / ".gitignore").write_text("*.txt")
    (user.folder / "old.log").touch()
    user.write("""
        print(json.dumps(sys.argv[1:-1]))
        print(os.uname().nodename, *sorted(os.listdir()), open("link").read(), os.environ["FLAGS_x"])
        print(os.environ["KEY"][::-1], os.environ["PADDLE_DIST_ORIGIN"])
        sys.stdout.buffer.write(b"raw \\xff\\n")
        world().barrier()
        os._exit(7 * rank)
    """)
    options = ["--nodes", "2", "--env", "KEY", "--exclude", "*.log"]
    out, err = user("submit", *options, "job.py", *args, secret, env=[f"KEY={secret}", "FLAGS_x=1"], status=7)
    for rank in range(2):
        assert re.findall(rf"(?m)^\[rank {rank}\] (.*)", out) == [
            json.dumps(args),
            f"node{rank} .gitignore data.txt job.py link shipped 1",
            f"{secret[::-1]} {user.folder}",
            r"raw \xff",
        ]
    assert len(out.splitlines()) == 8
    assert "rank 1 on node 1 (node1) exited with status 7" in err
    job = re.search(r"submitted job (\S+)\.", err)[1]
    shown = user("status", job)[0]
    assert shown.splitlines()[1].split()[:3] == [job, "failed", "7"]
    assert "exited with status 7" in shown
    assert job in user("status")[0]
    assert user("logs", job)[0].startswith(out)
    assert user("logs", "-f", job, status=7)[0].startswith(out)
    assert "nothing to stop" in user("stop", job)[1]

    source = "from paddle_dist.launch.jobs_api import JobsApi; print(JobsApi(None).call('GET', '/api/jobs/'))"
    listing = user("-c", source, program=[sys.executable])[0]
    assert job in listing
    assert secret not in listing + err
    kept = subprocess.run(["grep", "-rlaD", "skip", secret, cluster.shared.parent], capture_output=True)
    assert kept.stdout == b""
    assert not list(cluster[1].private.glob("**/_ray_pkg_*"))  # Ray has not shipped it a second time


def test_a_submitted_job_can_run_as_paddle(user):
    user.write("import paddle; print(paddle.__version__, paddle.ones([2]).sum().item())")
    assert user("submit", "--nodes", "2", "--as-paddle", "job.py")[0].count("3.3.0 2.0") == 2


def test_ctrl_c_leaves_the_job_running_and_stop_has_it_save_first(user, cluster):
    user.write("""
        import paddle_dist as paddle, paddle_dist.distributed as dist
        from paddle_dist.launch import preemption
        with dist.Checkpointer("run", model=paddle.nn.Linear(2, 2)) as run:
            run.resume()
            rank or print("training")
            while not preemption.requested():
                time.sleep(0.05)
            time.sleep(3.5)  # longer than Ray would wait by itself
            run.step()
            print("not stopped")
    """)
    following = user.start("submit", "--nodes", "2", "job.py")
    assert following.stdout.readline() == b"[rank 0] training\n"
    following.send_signal(signal.SIGINT)
    job = re.search(rf"paddle-dist stop --address {cluster.dashboard} (\S+)", finish(following, 130)[1])[1]
    assert user("status", job)[0].splitlines()[1].split()[:3] == [job, "running", "-"]
    again = user.start("logs", "--follow", job)
    said = user("stop", job)[1]
    assert str(user.folder / "run") in said
    assert said.endswith(f"job {job} was stopped.\n")
    assert "not stopped" not in finish(again, 143)[0]
    assert (user.folder / "run/step-00000001/manifest.json").exists()


RELAY = """
import socket, sys, threading
server = socket.create_server(("127.0.0.1", 8000))
def copy(source, sink):
    try:
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass
print(flush=True)
while True:
    near, far = server.accept()[0], socket.create_connection((sys.argv[1], 8265))
    for pair in (near, far), (far, near):
        threading.Thread(target=copy, args=pair, daemon=True).start()
"""


def test_a_dropped_connection_loses_no_line_and_repeats_none(user, cluster):
    def relay():
        process = user.start("-c", RELAY, cluster[0].ip, program=[sys.executable])
        assert process.stdout.readline()
        return process

    def drop(process):
        with process:
            process.kill()
        while b"Trying again" not in (line := following.stderr.readline()):
            assert line

    user.write(f"""
        for part in range(3):
            while not os.path.exists(f"{cluster.shared}/part{{part}}"):
                time.sleep(0.05)
            for i in range(500):
                print("línea", part * 500 + i)
        sys.exit(5)
    """)
    link = relay()
    try:
        following = user.start("submit", "--address", "127.0.0.1:8000", "job.py")
        (cluster.shared / "part0").touch()
        lines = [following.stdout.readline() for _ in range(500)]
        drop(link)
        (cluster.shared / "part1").touch()
        link = relay()
        lines += [following.stdout.readline() for _ in range(500)]
        drop(link)
        (cluster.shared / "part2").touch()
        while "running" in user("status")[0]:  # it ends while nobody is watching
            time.sleep(0.3)
        link = relay()
        out = b"".join(lines).decode() + finish(following, 5)[0]
    finally:
        with link:
            link.kill()
    assert out.splitlines() == [f"[rank 0] línea {i}" for i in range(1500)]


def test_a_program_submits_and_waits_and_no_proxy_is_used(user):
    user.write("print(len(open('big', 'rb').read()), json.loads(os.environ['PADDLE_DIST_STRATEGY']))")
    with open(user.folder / "big", "wb") as file:
        file.truncate(101 << 20)  # more than Ray takes in one request
    (user.folder / "job.yaml").write_text("recompute: true")
    program = """if True:
        from pathlib import Path
        import paddle_dist as paddle
        from paddle_dist.launch.config import read_config

        job = paddle.launch.submit(paddle.launch.Job(Path("job.py"), nodes=(1, 1), config=read_config("job.yaml")))
        try:
            job.wait(0)
        except TimeoutError:
            print(list(job.follow()), job.wait(), paddle.launch.Submission(job.id).status().state)
    """
    out = user("-c", program, program=[sys.executable], env=["http_proxy=http://127.0.0.1:9"])[0]
    assert out == f"""["[rank 0] {101 << 20} {{'recompute': True}}\\n"] 0 succeeded\n"""


def test_a_job_that_is_stopped_at_once_never_runs_to_its_end(user):
    user.write("time.sleep(600)")
    (user.folder / "job.yaml").write_text("node_wait: 60")  # with no nodes or address, it is still a cluster's job
    (job,) = user("submit", "--no-wait", "--config", "job.yaml", "--exclude", "*.log", "job.py")[0].split()
    user("stop", job)
    assert user("status", job)[0].splitlines()[1].split()[:3] == [job, "stopped", "143"]


def test_a_cluster_that_is_too_small_says_so(user):
    user.write("pass")
    out, err = user("submit", "--nodes", "3", "job.py", status=2)
    assert not out and "node1 (198.51.100.2): " in err
    assert "too small: the job needs 3 nodes with 1 CPU and 0 GPU each, and it has 2 with 2 CPU" in err


@pytest.mark.parametrize(
    ("args", "env", "said"),
    [
        (["submit", "--address", "http://198.51.100.2:8265", "job.py"], [], "found no Ray cluster at http://198"),
        (["submit", "job.py"], ["-u", "RAY_ADDRESS"], "found no Ray cluster at http://127.0.0.1:8265"),
        (["submit", "job.py"], ["RAY_API_SERVER_ADDRESS=198.51.100.1:6379"], "usually http://198.51.100.1:8265"),
        (["submit", "job.py"], ["RAY_ADDRESS=ray://198.51.100.1:10001"], "usually http://198.51.100.1:8265"),
        (["submit", "--address", "local", "job.py"], [], "use paddle-dist launch"),
        (["submit", "--address", "http://me:word@198.51.100.1:x", "job.py"], [], "not '198.51.100.1:x'"),
        (["submit", "job.py"], ["RAY_AUTH_TOKEN=wrong"], "refused the token"),
        (["submit", "job.py"], ["-u", "RAY_AUTH_TOKEN"], "needs a token"),
        (["submit", "job.py"], ["-u", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH=absent"], "cannot read Ray's token"),
        (["submit", "--env", "PMI_RANK=1", "job.py"], [], "--env cannot set PMI_RANK"),
        (["submit", "absent.py"], [], "does not exist"),
        (["status", "nö/such job"], [], "has no job 'nö/such job'"),
        (["logs", "-f", "absent"], [], "has no job 'absent'"),
        (["stop", "absent"], [], "has no job 'absent'"),
    ],
)
def test_a_mistake_gets_a_plain_message(user, args, env, said):
    user.write("pass")
    out, err = user(*args, env=env, status=2)
    assert said in err
    assert (out, err.count("\n")) == ("", 1)


def test_a_token_file_may_come_from_any_editor(user, cluster):
    (user.folder / "token").write_text(f"\ufeff{cluster.token}\r\n")
    assert user("status", env=["-u", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH=token"])[0].startswith("JOB")


def test_launch_reaches_the_cluster_from_outside_as_a_ray_client(user, cluster):
    user.write("print(os.uname().nodename, world().allreduce(1))")
    options = ["launch", "--nodes", "2", "--address", cluster.client_address, "job.py"]
    assert sorted(user(*options)[0].splitlines()) == ["[rank 0] node0 2", "[rank 1] node1 2"]
    assert "token" in user(*options, env=["RAY_AUTH_TOKEN=wrong"], status=2)[1]


def test_a_ray_client_tries_again_when_the_head_loses_its_server(user, cluster):
    def servers():
        found = set()
        for pid in cluster[0].pids():
            with contextlib.suppress(OSError):
                found |= {pid} if b"specific-server" in Path(f"/proc/{pid}/cmdline").read_bytes() else set()
        return found

    user.write("print(world().allreduce(1))")
    earlier = servers()
    process = user.start("launch", "--nodes", "2", "--address", cluster.client_address, "job.py")
    while not (new := servers() - earlier):
        assert process.poll() is None
        time.sleep(0.01)
    os.kill(min(new), signal.SIGKILL)
    out, err = finish(process, 0)
    assert sorted(out.splitlines()) == ["[rank 0] 2", "[rank 1] 2"]
    assert "trying again" in err


@pytest.fixture
def gateway():
    """A stand-in for a dashboard behind a web server, which redirects what `answers` lacks and records each path."""
    answers, asked = {"/api/version": {"ray_version": "2"}}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            answer = answers.get(self.path, 302)
            self.send_response(answer if isinstance(answer, int) else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", answers, asked
        server.shutdown()


def test_a_log_is_followed_without_websockets_and_a_lost_cluster_is_no_verdict(gateway):
    address, answers, asked = gateway
    answers["/api/jobs/a"] = {"submission_id": "a", "status": "RUNNING", "start_time": 0}
    answers["/api/jobs/a/logs"] = {"logs": "one\ntw"}
    lines = Submission("a", address, patience=0.2).follow()
    assert next(lines) == "one\n"
    answers["/api/jobs/a/logs"] = {"logs": "one\ntwo\n"}
    assert next(lines) == "two\n"
    answers["/api/jobs/a"] = 502
    with pytest.raises(LaunchError, match="may still be running"):
        next(lines)
    with pytest.raises(LaunchError, match="302"):
        Submission("b", address).status()
    assert "/api/jobs/a/logs/tail" in asked
    assert "/elsewhere" not in asked
