"""The tests' own cluster keeps the promises that other tests rest on."""

import subprocess
import sys
from pathlib import Path

from hosts import Hosts
from launching import family, survivors

KNOCK = [sys.executable, "-c", "import socket, sys; socket.create_connection((sys.argv[1], 6379), 0.5)"]


def test_nodes_share_only_what_they_should_and_have_no_route_out(hosts):
    hosts[0].run("touch", hosts.shared / "mark", hosts.private / "mark", "/dev/shm/mark")
    assert (hosts[0].private / "mark").exists()
    found = hosts[1].run("ls", hosts.shared / "mark", hosts.private / "mark", "/dev/shm/mark", check=False)
    assert found.stdout.split() == [str(hosts.shared / "mark")]
    for place in *hosts, hosts.outside:
        assert [row.split()[0] for row in place.run("ip", "route").stdout.splitlines()] == ["198.51.100.0/24"]


def test_nodes_can_be_added_cut_off_and_killed(launch):
    with Hosts(1) as hosts:
        node = hosts.add()
        job = launch("print(os.uname().nodename)", ["--nodes", "2", "--address", hosts.address], wrapper=hosts[0].enter)
        assert job.finish().lines(1) == [node.name]
        node.cut()
        assert node.run(*KNOCK, hosts[0].ip, check=False).returncode
        node.mend()
        node.run("ip", "neighbour", "flush", "all")
        node.run(*KNOCK, hosts[0].ip)
        pids = node.pids()
        node.kill()
        assert len(pids) > 1
        assert not survivors(pids)
        assert hosts[0].pids()


def test_nothing_outlives_a_killed_test_run(hosts):
    source = "from hosts import Hosts; hosts = Hosts(1); print(hosts.shared, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], cwd=Path(__file__).parents[2], text=True, **pipes) as run:
        shared = Path(run.stdout.readline().strip())
        pids = family(run.pid)
        assert shared.name == "shared"
        run.kill()
    assert not survivors(pids, 20)
    assert not shared.parent.exists()
