"""Finds nodes for a job on a Ray cluster, and holds them from one attempt to the next."""

import math
import random
import socket
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import ray
from ray._private.client_mode_hook import client_mode_wrap
from ray._private.state import available_resources_per_node
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from paddle_dist.launch.agent import Agent
from paddle_dist.launch.job import Job, LaunchError, NodeRange, plural
from paddle_dist.launch.outcome import Batch
from paddle_dist.launch.placement import Host
from paddle_dist.launch.restarts import say

# In seconds.
_WAIT_AT_START = 10.0
_WAIT_AT_RESTART = 300.0
_GRANT = 3.0  # for Ray to set aside what it has shown as free
_LATE = 15.0  # from the first agent's answer, for the others'
_SET_UP = 60.0  # for an agent to start
_DISTRUST = 120.0  # by then Ray knows whether a lost node is dead

Amounts = Mapping[str, float]


class _Offer(NamedTuple):
    """A node that Ray takes to be alive."""

    id: str
    machine: str
    address: str
    total: Amounts
    free: Amounts


class Member(NamedTuple):
    """A node that is ready to run ranks."""

    id: str
    agent: Any
    host: Host


class Reservation:
    """Each node is held by a placement group of its own. Ray would move a lost part of a common group to a node of
    its own choice, and only once it has noticed the loss, which for a cut link takes a minute."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._held: dict[str, PlacementGroup] = {}
        self._doubts: dict[str, tuple[float, str]] = {}  # until when, and why, a node is a last resort
        self._agents: dict[str, Any] = {}
        self._first = True
        self._need: Amounts = {}
        self._answered_at = 0.0  # the first answer of this gathering, or the last moment without one

    def distrust(self, node: str, why: str) -> None:
        self._doubts[node] = time.monotonic() + _DISTRUST, why

    def gather(self, batches: Set[Batch]) -> list[Member]:
        """Returns as many nodes as the job can use, each with a new agent. Waits if there are too few."""
        for node in list(self._agents):
            self._dismiss(node)
        patience = self._job.node_wait
        if patience is None:
            patience = _WAIT_AT_START if self._first else _WAIT_AT_RESTART
        began, told = time.monotonic(), False
        asked: dict[str, tuple[Any, float]] = {}  # the answer that is awaited, and since when
        knocks: dict[str, tuple[Any, float]] = {}
        ready: dict[str, Member] = {}
        while True:
            offers = _survey()
            if self._first:  # a restart keeps the size of a node, and so the layout inside it
                self._need = _need(self._job, offers)
            nproc = int(self._need["CPU"])
            counts = [n for n in self._job.node_counts(nproc) if all(batch.fits(n * nproc) for batch in batches)]
            wanted, count = self._choose(offers, counts, ready)
            if count and all(node in ready for node in wanted[:count]):
                self._release(set(self._held) - set(wanted[:count]))
                self._first = False
                return [ready[node] for node in wanted[:count]]

            # Nodes that could make up the number get time to answer, however short the wait.
            doubted = any(node in self._doubts and node not in ready for node in wanted[:count])
            to_answer = max(_SET_UP, self._job.timeout) if self._first else _LATE if doubted else _SET_UP
            limit = max(patience, to_answer if count else 0)
            waited = time.monotonic() - began
            small = sum(_fits(offer.total, self._need) for offer in offers) < counts[0]
            if waited >= limit or (small and self._first and self._job.node_wait is None):
                raise LaunchError(self._shortage(offers, counts, small, waited, ready))
            if not told and (doubted or not count) and waited > (5 if count else 1) and patience > _WAIT_AT_START:
                waiting = f"waiting up to {patience:g} s (--node-wait) for {self._asked(counts)}."
                say(self._job, waiting + self._table(offers, ready))
                told = True

            if not self._reserve(self._awake(wanted, knocks)) and self._first and len(self._held) < counts[0]:
                # Two jobs that each kept a part of what they need would wait for each other.
                self._release(set(self._held))
                time.sleep(random.random())
            for node in self._held.keys() & wanted - self._agents.keys():
                asked[node] = self._ask(node), time.monotonic()
            self._listen(asked, ready)

    def _choose(
        self, offers: Sequence[_Offer], counts: Sequence[int], ready: Mapping[str, Member]
    ) -> tuple[list[str], int]:
        """The nodes to ask, best first, and how many of them to run on: none if there are too few."""
        self._release(set(self._held) - {offer.id for offer in offers})
        self._doubts = {node: doubt for node, doubt in self._doubts.items() if doubt[0] > time.monotonic()}
        here = socket.gethostname()
        usable = [offer for offer in offers if offer.id in self._held or _fits(offer.free, self._need)]
        usable.sort(key=lambda o: (o.id in self._doubts, o.id not in ready, o.id not in self._held, o.machine != here))
        nodes = [offer.id for offer in usable]
        trusted = sum(node not in self._doubts for node in nodes)
        if count := max((count for count in counts if count <= trusted), default=0):
            return nodes[:count], count
        if len(nodes) >= counts[0]:
            return nodes, counts[0]
        if self._first:
            self._release(set(self._held))
        return [] if self._first else nodes, 0

    def _awake(self, nodes: Sequence[str], knocks: dict[str, tuple[Any, float]]) -> list[str]:
        """Those of the nodes not yet held that have run an empty task, once all that are trusted have.

        Ray makes one placement group at a time, so asking for one on a cut-off node would hold up the rest for minutes.
        """
        new = [node for node in nodes if node not in self._held]
        if self._first and self._job.ray_address == "local":  # just started, and the task costs each node a process
            return new
        task: Any = ray.remote(lambda: None)
        for node in set(new) - knocks.keys():
            knock = task.options(num_cpus=0, max_retries=0, label_selector={"ray.io/node-id": node}).remote()
            knocks[node] = knock, time.monotonic()
        done = ray.wait([knocks[node][0] for node in new], num_returns=len(new), timeout=0.5)[0] if new else []
        awake = [node for node in new if knocks[node][0] in done and succeeded(knocks[node][0])]
        for node in set(new) - set(awake) - self._doubts.keys():
            knock, since = knocks[node]
            if knock in done or time.monotonic() - since > (_LATE if awake or self._held else _SET_UP / 2):
                self.distrust(node, "does not answer")
        if any(node not in awake and node not in self._doubts for node in new):
            return []
        for node in new:
            if knocks[node][0] in done:
                del knocks[node]
        return awake

    def _reserve(self, nodes: Iterable[str]) -> bool:
        """Whether all of them are now held."""
        bundle = {kind: amount for kind, amount in self._need.items() if amount}
        new = [node for node in nodes if node not in self._held]
        for node in new:
            self._held[node] = placement_group([bundle], bundle_label_selector=[{"ray.io/node-id": node}])
        deadline = time.monotonic() + _GRANT
        refused = [node for node in new if not self._held[node].wait(max(1, math.ceil(deadline - time.monotonic())))]
        for node in refused:
            self.distrust(node, "could not be reserved")
        self._release(refused)
        return not refused

    def _release(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            self._dismiss(node)
            remove_placement_group(self._held.pop(node))

    def _dismiss(self, node: str) -> None:
        if node in self._agents:
            ray.kill(self._agents.pop(node))

    def _ask(self, node: str) -> Any:
        agent_class: Any = ray.remote(Agent)
        self._agents[node] = agent_class.options(
            num_cpus=self._need["CPU"],
            num_gpus=self._need["GPU"],
            max_concurrency=2,  # `send` must get past a waiting `receive`
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._held[node], 0),
        ).remote()
        return self._agents[node].describe.remote()

    def _listen(self, asked: dict[str, tuple[Any, float]], ready: dict[str, Member]) -> None:
        """Waits a moment for answers, and moves the nodes that gave one from `asked` to `ready`."""
        for node in (asked.keys() | ready.keys()) - self._agents.keys():  # released since
            asked.pop(node, None)
            ready.pop(node, None)
        if not asked:
            time.sleep(0.1)
            return
        done, _ = ray.wait([answer for answer, _ in asked.values()], num_returns=len(asked), timeout=0.5)
        now = time.monotonic()
        for node, (answer, since) in list(asked.items()):
            if answer not in done:
                if not ready:
                    self._answered_at = now
                late = now - max(since, self._answered_at) > _LATE or now - since > _SET_UP / 2
                if late and node not in self._doubts:
                    self.distrust(node, "does not answer")
                continue
            del asked[node]
            if not ready:
                self._answered_at = now
            try:
                ready[node] = Member(node, self._agents[node], ray.get(answer))
            except RayError as error:
                if self._first and (isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False)):
                    raise not_set_up(error) from error
                self.distrust(node, f"could not be set up: {str(error).strip().splitlines()[-1]}")
                self._dismiss(node)

    def _asked(self, counts: Sequence[int]) -> str:
        nodes = NodeRange(counts[0], counts[-1])
        size = plural(nodes.most, "node") if nodes.least == nodes.most else f"{nodes.least} to {nodes.most} nodes"
        return f"{size} with {_amounts(self._need)} each"

    def _shortage(
        self, offers: Sequence[_Offer], counts: Sequence[int], small: bool, waited: float, ready: Mapping[str, Member]
    ) -> str:
        needs, table = f"the job needs {self._asked(counts)}", self._table(offers, ready)
        if not self._first:
            return f"too few nodes are left: {needs}, and no more came in {waited:.0f} s (--node-wait).{table}"
        if not small:
            return f"the Ray cluster is busy: {needs}, and too few were free after {waited:.0f} s (--node-wait).{table}"
        kinds = Counter(_amounts(offer.total) for offer in offers)
        offered = "; ".join(f"{count} with {kind}" for kind, count in sorted(kinds.items()))
        hint = "--nodes or --nproc" + ", or change --gpus" * bool(self._need["GPU"])
        return f"the Ray cluster is too small: {needs}, and it has {offered}. Lower {hint}.{table}"

    def _table(self, offers: Sequence[_Offer], ready: Mapping[str, Member]) -> str:
        rows = []
        for offer in offers:
            if offer.id in self._doubts and offer.id not in ready:
                state = self._doubts[offer.id][1]
            elif offer.id in self._held:
                state = "held by this job"
            else:
                state = f"{_amounts(offer.free)} free, of {_amounts(offer.total)}"
            rows.append(f"\n  {offer.machine} ({offer.address}): {state}")
        return "".join(rows[:32]) + (f"\n  and {len(rows) - 32} more" if len(rows) > 32 else "")


def succeeded(answer: Any) -> bool:
    try:
        ray.get(answer)
    except RayError:
        return False
    return True


def not_set_up(error: RayError) -> LaunchError:
    return LaunchError(f"a node could not be set up (each needs paddle-dist installed): {error}")


def _survey() -> list[_Offer]:
    free = client_mode_wrap(available_resources_per_node)()  # type: ignore[no-untyped-call]
    offers = [
        _Offer(id, node["NodeManagerHostname"], node["NodeManagerAddress"], node["Resources"], free.get(id, {}))
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"] and (id := node["NodeID"])
    ]
    return sorted(offers, key=lambda offer: (offer.machine, offer.id))


def _need(job: Job, offers: Sequence[_Offer]) -> Amounts:
    """What to reserve on each node. There is a CPU for each rank."""
    if job.gpus is None:
        # A cluster that has any GPUs never runs the job on CPUs unasked.
        cards = sorted((int(offer.total["GPU"]) for offer in offers if offer.total.get("GPU", 0) >= 1), reverse=True)
        cards = [min(count, job.nproc or count) for count in cards[: job.node_range.most]]
        # Every node gives as many as the smallest. A range leaves out small nodes if it gets more GPUs that way.
        sizes = range(min(job.node_range.least, len(cards)), len(cards) + 1)
        gpus = cards[max(sizes, key=lambda size: size * cards[size - 1]) - 1] if cards else 0
        cpus = job.nproc or gpus or 1
    else:
        gpus = max(job.gpus, default=-1) + 1
        cpus = job.nproc or len(job.gpus) or 1
    return {"CPU": float(cpus), "GPU": float(gpus)}


def _fits(amounts: Amounts, need: Amounts) -> bool:
    return all(amounts.get(kind, 0) >= amount for kind, amount in need.items())


def _amounts(amounts: Amounts) -> str:
    return " and ".join(f"{amounts.get(kind, 0):g} {kind}" for kind in ("CPU", "GPU"))
