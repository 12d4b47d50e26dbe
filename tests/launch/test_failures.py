import os
import re
import signal
import time
from pathlib import Path

import pytest
from launching import HERE, THROUGH_RAY, family, parent, survivors

pytestmark = pytest.mark.waits

both_ways = pytest.mark.parametrize("options", [HERE, THROUGH_RAY], ids=["here", "ray"])

# Rank 1 prints the time and goes wrong, while rank 0 waits for it in MPI and chatters.
FAULT = """
    import mpi4py, threading
    mpi4py.rc.finalize = False
    def chatter():
        while True:
            print("still here", file=sys.stderr)
            time.sleep(0.01)
    rank or print("still here", file=sys.stderr)
    world().barrier()
    if rank == 0:
        threading.Thread(target=chatter, daemon=True).start()
        world().barrier()
    print(time.time())
    {}
"""

# Each rank has a child, and a grandchild that has left both its session and its parent. None heeds a signal.
STUBBORN = """
    world().barrier()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    subprocess.Popen(["sleep", "600"])
    stray = int(subprocess.check_output("setsid sleep 600 >/dev/null & echo $!", shell=True))
    segments = [line.split()[-1] for line in open("/proc/self/maps") if "/dev/shm/mpich" in line]
    print(os.getpid(), stray, *segments)
    time.sleep(600)
"""


def fail(launch, options, source, status):
    job = launch(source, options).finish(status)
    assert job.ended_within(5, job.lines(1)[0])
    return job


def test_a_rank_that_raises_ends_the_job_with_its_own_error_last(launch):
    job = fail(launch, HERE, FAULT.format("raise ValueError('bad batch')"), 1)
    assert re.match(r"rank 1 exited with status 1:\n\[rank 1\] Traceback", job.verdict)
    assert job.verdict.endswith("[rank 1] ValueError: bad batch\n")
    assert "rank 0" not in job.verdict


@pytest.mark.parametrize(
    ("options", "fault", "status", "verdict"),
    [
        (HERE, "os.kill(os.getpid(), signal.SIGKILL)", 137, "rank 1 was killed by SIGKILL"),
        (THROUGH_RAY, "os.kill(os.getpid(), signal.SIGKILL)", 137, "rank 1 on node 1 .* was killed by SIGKILL"),
        (HERE, "os._exit(7)", 7, r"rank 1 exited with status 7\.\n$"),
        (HERE, "world().Abort(3)", 3, "rank 1 exited with status 3:\n.*MPI_Abort"),
        (HERE, "os.abort()", 134, "(?s)rank 1 was killed by SIGABRT:.*job.py"),
    ],
    ids=["SIGKILL", "SIGKILL-ray", "exit", "MPI_Abort", "abort"],
)
def test_a_rank_that_dies_is_named_with_the_cause(launch, options, fault, status, verdict):
    job = fail(launch, options, FAULT.format(fault), status)
    assert re.match(verdict, job.verdict)
    assert set(re.findall(r"\[rank 0\] (.*)", job.stderr)) == {"still here"}


@pytest.mark.parametrize(
    "before",
    ["import tqdm; bar = tqdm.tqdm(total=9); bar.update()", "import atexit; atexit.register(lambda: 1 / 0)"],
    ids=["progress bar", "exit handler"],
)
def test_what_is_written_at_exit_does_not_hide_the_error(launch, before):
    job = launch(f"{before}; raise KeyError('step')", []).finish(1)
    assert job.verdict.splitlines()[1] == "[rank 0] Traceback (most recent call last):"
    assert job.verdict.endswith("[rank 0] KeyError: 'step'\n")


def test_the_cause_is_blamed_even_when_its_victim_ends_first(launch):
    source = """
        world().barrier()
        if rank == 0:
            os._exit(75)
        print(time.time())
        time.sleep(0.2)
        os._exit(3)
    """
    assert fail(launch, HERE, source, 3).verdict == "rank 1 exited with status 3.\n"


def test_a_frozen_rank_is_ended_when_another_gives_up_on_it(launch):
    source = """
        pids = world().allgather(os.getpid())
        if rank == 1:
            print(time.time())
            print(os.getpid())
            world().barrier()
            while True:
                os.kill(os.getpid(), signal.SIGSTOP)
        world().barrier()
        print("rank 1 is missing", file=sys.stderr)
        os._exit(75)
    """
    job = fail(launch, HERE, source, 75)
    assert job.verdict == "rank 0 gave up waiting for another rank:\n[rank 0] rank 1 is missing\n"
    assert not survivors([int(job.lines(1)[1])], 0)


@both_ways
def test_a_rank_that_leaves_before_mpi_starts_is_named(launch, options):
    job = fail(launch, options, "print(time.time()) if rank else world()", 1)
    assert job.verdict.startswith("rank 1 left, with status 0, before init_parallel_env")


def test_a_rank_that_never_reaches_mpi_is_named_at_the_timeout(launch):
    job = launch("time.sleep(600) if rank else world()", [*HERE, "--timeout", "0.5"]).finish(1)
    assert job.verdict.startswith("after 0.5 s (--timeout), rank 1 had not reached init_parallel_env")


def test_a_slow_rank_is_waited_for_and_may_work_on_after_the_others(launch):
    source = """
        time.sleep(0.3 * rank)
        total = world().allreduce(rank + 1)
        time.sleep(2.5 * rank)
        print(total)
    """
    job = launch(source, [*HERE, "--timeout", "2"]).finish()
    assert job.lines(0) == job.lines(1) == ["3"]


def start_stubborn(launch, options, **kwargs):
    """Returns the job, all its processes, a rank's id, and the files of MPI's shared memory."""
    job = launch(STUBBORN, options, **kwargs)
    rows = [line.split() for line in job.read(2)]
    processes = family(job.process.pid)
    assert {int(pid) for row in rows for pid in row[:2]} <= set(processes)
    return job, processes, int(rows[0][0]), [Path(name) for row in rows for name in row[2:]]


@pytest.mark.parametrize(
    ("options", "number"),
    [(HERE, signal.SIGINT), (THROUGH_RAY, signal.SIGTERM), (HERE, signal.SIGKILL), (THROUGH_RAY, signal.SIGKILL)],
    ids=["SIGINT", "SIGTERM-ray", "SIGKILL", "SIGKILL-ray"],
)
def test_nothing_outlives_the_launcher(launch, copies, options, number):
    job, processes, _, segments = start_stubborn(launch, options, start_new_session=True)
    os.killpg(job.process.pid, number)
    assert not survivors(processes)
    if number == signal.SIGKILL:
        job.finish(-number)
    else:
        assert job.finish(128 + number).stderr == f"paddle-dist: stopped by {number.name}.\n"
    assert segments or options == THROUGH_RAY
    assert not [segment for segment in segments if segment.exists()]
    assert not list(copies.iterdir())


def test_nothing_outlives_a_launcher_that_is_killed_while_ray_starts(launch):
    job = launch("time.sleep(600)", THROUGH_RAY)
    while len(processes := family(job.process.pid)) < 4:
        assert job.process.poll() is None
        time.sleep(0.02)
    cluster = next(path for path in log_folder(processes[3]).parents if path.name.startswith("paddle-dist-"))
    assert cluster.exists()
    job.process.kill()
    assert not survivors(processes)
    assert not cluster.exists()


def log_folder(pid):
    """That of one of Ray's servers, once it has started."""
    while "--log_dir=" not in (command := Path(f"/proc/{pid}/cmdline").read_text()):
        time.sleep(0.02)
    return Path(command.partition("--log_dir=")[2].partition("\0")[0])


@pytest.mark.parametrize(
    ("options", "generations"),
    [(HERE, 1), (THROUGH_RAY, 3), (THROUGH_RAY, 4)],
    ids=["node process", "Ray actor", "raylet"],
)
def test_losing_what_watches_a_rank_ends_the_job(launch, options, generations):
    job = launch("print(rank, os.getpid(), subprocess.Popen(['setsid', 'sleep', '600']).pid); time.sleep(600)", options)
    victim = int(max(job.read(2)).split()[1])
    processes = family(job.process.pid)
    for _ in range(generations):
        victim = parent(victim)
    os.kill(victim, signal.SIGKILL)
    assert not survivors(processes)
    assert re.match(r"lost ranks? (0, )?1", job.finish(1).verdict)


def test_ranks_can_act_on_the_signal_that_stops_the_launcher(launch):
    source = """
        try:
            print("training")
            time.sleep(600)
        except KeyboardInterrupt:
            print("saved")
    """
    job = launch(source, HERE)
    job.read(2)
    job.process.send_signal(signal.SIGINT)
    assert job.finish(130).lines(0) == job.lines(1) == ["saved"]


def test_a_finished_job_does_not_wait_for_what_its_ranks_left_running(launch):
    job = launch("print(subprocess.Popen(['setsid', 'sleep', '600']).pid)", []).finish()
    assert not survivors([int(*job.lines(0))], 0)


def test_a_local_cluster_logs_no_environment(launch, copies):
    token = os.urandom(12).hex()
    job, processes, rank, _ = start_stubborn(launch, THROUGH_RAY, env={"MADE_UP_TOKEN": token})
    assert token.encode() in Path(f"/proc/{rank}/environ").read_bytes()

    raylet = parent(parent(parent(parent(rank))))
    logs = log_folder(raylet)
    files = [path for root in (logs.parent, copies) for path in root.rglob("*") if path.is_file()]
    assert len(files) > 5
    files += [Path(f"/proc/{pid}/cmdline") for pid in processes]
    assert not [path for path in files if token.encode() in path.read_bytes()]
    job.process.kill()
    assert token not in job.finish(-signal.SIGKILL).stderr


@both_ways
@pytest.mark.parametrize(
    ("fault", "status", "last_line"),
    [
        ("raise ValueError('bad batch')", 1, r"\[rank 1\] ValueError: bad batch"),
        ("sys.exit()", 75, r"\[rank 0\] .*rank 1 .*left.*"),
    ],
    ids=["raises", "leaves"],
)
def test_a_fault_in_mid_training_is_traced_to_its_rank(launch, options, fault, status, last_line):
    source = f"""
        import paddle_dist as paddle
        paddle.distributed.init_parallel_env()
        for step in range(5):
            if (rank, step) == (1, 2):
                print(time.time())
                {fault}
            paddle.distributed.all_reduce(paddle.ones([4]))
    """
    assert re.fullmatch(last_line, fail(launch, options, source, status).stderr.splitlines()[-1])


LOADS = """
    import paddle_dist as paddle
    class Ids(paddle.io.Dataset):
        def __len__(self):
            return 1 << 20
        def __getitem__(self, index):
            return os.getpid()
    paddle.distributed.init_parallel_env()
    for step, ids in enumerate(paddle.io.DataLoader(Ids(), num_workers=2)):
        if step == 3:
            print(int(ids[0]), os.getpid())
        time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("options", "number"),
    [(HERE, signal.SIGINT), (HERE, signal.SIGTERM), (HERE, signal.SIGKILL), (THROUGH_RAY, signal.SIGINT)],
    ids=["SIGINT", "SIGTERM", "SIGKILL", "SIGINT-ray"],
)
def test_no_loader_worker_outlives_the_launcher(launch, options, number):
    job = launch(LOADS, options)
    workers_and_ranks = {int(pid) for line in job.read(2) for pid in line.split()}
    processes = family(job.process.pid)
    assert len(workers_and_ranks) == 4 and workers_and_ranks <= set(processes)
    job.process.send_signal(number)
    assert not survivors(processes)
