"""--max-restarts, on one machine and through Ray."""

import os
import signal
import subprocess

import pytest
from launching import HERE, THROUGH_RAY, survivors

pytestmark = pytest.mark.waits

FAILS_TWICE = """
    restart = int(os.environ["PADDLE_DIST_RESTART"])
    old = [int(pid) for pid in os.listdir(sys.argv[1]) if int(open(f"{sys.argv[1]}/{pid}").read() or 9) < restart]
    print(restart, len(old), sum(os.path.exists(f"/proc/{pid}") for pid in old))
    for pid in os.getpid(), subprocess.Popen(["setsid", "sleep", "600"]).pid:
        open(f"{sys.argv[1]}/{pid}", "w").write(str(restart))
    world().barrier()
    if rank == 1 and restart == 0:
        raise ValueError("bad batch")
    if rank == 1 and restart == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    world().barrier()
"""


@pytest.mark.parametrize("where", [HERE, THROUGH_RAY], ids=["here", "ray"])
def test_each_failure_is_reported_and_the_job_runs_again_with_nothing_left_of_the_last(launch, where, tmp_path):
    (tmp_path / "pids").mkdir()
    job = launch(FAILS_TWICE, [*where, "--max-restarts", "5"], args=[tmp_path / "pids"]).finish()
    assert job.lines(0) == job.lines(1) == ["0 0 0", "1 4 0", "2 8 0"]
    _, raised, first, killed, second = job.stderr.split("paddle-dist: ")
    assert raised.startswith("rank 1 ")
    assert "ValueError: bad batch" in raised
    assert killed.startswith("rank 1 ")
    assert "SIGKILL" in killed
    assert first.startswith("restarting the job (1 of 5).")
    assert second.startswith("restarting the job (2 of 5).")


@pytest.mark.parametrize(
    ("options", "status"), [([], 10), (["--max-restarts", "0"], 10), (["--max-restarts", "2"], 12)]
)
def test_the_last_status_is_the_jobs(launch, options, status):
    job = launch("print('ran'); sys.exit(10 + int(os.environ['PADDLE_DIST_RESTART']))", options).finish(status)
    assert job.lines(0) == ["ran"] * (status - 9)
    assert job.verdict.startswith("giving up after 2 restarts") == (status == 12)


def test_a_config_can_ask_for_restarts(launch, folder):
    (folder / "job.yaml").write_text("max_restarts: 1")
    launch("sys.exit(os.environ['PADDLE_DIST_RESTART'] == '0')", ["--config", "job.yaml"]).finish()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_to_the_launcher_is_not_restarted(launch, number):
    job = launch("print('ran'); time.sleep(600)", ["--max-restarts", "3"])
    job.read(1)
    job.process.send_signal(number)
    assert not job.finish(128 + number).raw


def test_a_signal_that_comes_while_a_failed_job_is_being_stopped_is_not_forgotten(launch, folder):
    source = """
        signal.signal(signal.SIGTERM, lambda *_: os.kill(int(open("launcher").read()), signal.SIGINT))
        print("ran")
        while not os.path.exists("launcher"):
            time.sleep(0.05)
        time.sleep(600 * rank)
        sys.exit(3)
    """
    job = launch(source, [*HERE, "--max-restarts", "3"])
    job.read(2)
    (folder / "draft").write_text(str(job.process.pid))
    (folder / "draft").rename(folder / "launcher")
    assert not job.finish(3).raw


def test_a_closed_pipe_is_not_restarted(launch, folder):
    source = "open('runs', 'a').write('x')\nwhile True: print('line')"
    job = launch(source, ["--max-restarts", "3"], stderr=subprocess.DEVNULL)
    job.read(1)
    job.process.stdout.close()
    assert job.process.wait(60) == 141
    assert (folder / "runs").read_text() == "x"


def test_a_job_that_could_not_start_is_not_restarted(launch):
    job = launch("pass", [*THROUGH_RAY, "--max-restarts", "3", "--exclude", "job.py", "--gpus", "7"]).finish(2)
    assert "restart" not in job.stderr


def test_a_restart_runs_the_files_that_were_shipped_at_first(launch, folder, tmp_path):
    (folder / "notes.txt").write_text("first")
    source = """
        print(open("notes.txt").read(), os.getpid())
        open("notes.txt", "w").write("changed by the job")
        time.sleep(600 * (os.environ["PADDLE_DIST_RESTART"] == "0"))
    """
    job = launch(source, ["--address", "local", "--max-restarts", "1"])
    pid = int(job.read(1)[0].split()[1])
    (folder / "notes.txt").write_text("changed by the user")
    os.kill(pid, signal.SIGKILL)
    assert job.finish().lines(0)[0].startswith("first ")
    assert job.stderr.count("keeps what the job wrote (notes.txt)") == 2
    assert "the restart will not see the files named above" in job.stderr
    assert not survivors([pid])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-restarts", "-1"], "--max-restarts must be 0 or more, not -1"),
        (["--nodes", "4:2"], "--nodes 4:2 must be MIN:MAX, with the smaller number first"),
        (["--nodes", "0:2"], "--nodes must be at least 1, not 0"),
        (["--nodes", "2:"], "must be a whole number, or MIN:MAX such as 2:4, not '2:'"),
        (["--nodes", "1:99999999999"], "--nodes can be 10000 at most"),
        (["--grace", "nan"], "--grace must be a number of seconds from 0 up"),
        (["--node-wait", "5"], "--node-wait needs --nodes"),
    ],
)
def test_a_wrong_option_is_named(launch, options, message):
    assert message in launch("pass", options).finish(2).stderr


def test_earlier_logs_are_not_shipped(launch, folder):
    (folder / "log").mkdir()
    for name in "workerlog.0", "launcher.log", "notes":
        (folder / "log" / name).touch()
    job = launch("print(os.listdir('log'))", ["--address", "local", "--log-dir", "log"]).finish()
    assert job.lines(0) == ["['notes']"]
