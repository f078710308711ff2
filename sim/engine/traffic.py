"""Transfers in flight: the links that they share, and the rank groups that they disturb."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from simpy import Environment

from sim.engine.group_state import GroupState, Then
from sim.engine.job import Job
from sim.engine.sharing import Links
from sim.engine.tasks import TaskGraph, Transfer

Launch = Callable[[float, Transfer, float, Then], None]  # now, the transfer, its seconds alone, at its end
_Groups = Sequence[GroupState]


class Traffic:
    """All transfers that are SimPy jobs."""

    def __init__(self, env: Environment, groups: list[GroupState], graph: TaskGraph) -> None:
        self._env, self._groups, self._links = env, groups, Links()
        self._in_flight: dict[Job, tuple[Transfer, _Groups, _Groups, Then]] = {}
        self._affected = cache(self._find_affected)
        self._users: defaultdict[int, set[int]] = defaultdict(set)  # by link: groups whose ops cross it
        for index, table in enumerate(graph.tables):
            for transfer in filter(None, dict.fromkeys(table.transfers)):
                for link in transfer.links:
                    self._users[link].add(index)
        # The transfers of a fast-forward are not seen, so groups that share a link go op by op.
        for index in set().union(*(users for users in self._users.values() if len(users) > 1)):
            groups[index].concurrent += 1

    def launch(self, now: float, transfer: Transfer, seconds: float, then: Then) -> None:
        """Start a transfer that is part of a group's present op."""
        self._start(now, seconds, transfer, self._affected(transfer)[0], (), then)

    def launch_concurrent(self, now: float, transfer: Transfer, seconds: float, then: Then) -> None:
        """Start any other transfer. The groups that it may disturb stop fast-forwarding."""
        slowed, disturbed = self._affected(transfer)
        for group in disturbed:
            group.concurrent += 1
            if group.interrupt:
                group.interrupt(now)
        self._start(now, seconds, transfer, slowed, disturbed, then)

    def _start(
        self, now: float, seconds: float, transfer: Transfer, slowed: _Groups, disturbed: _Groups, then: Then
    ) -> None:
        job = Job(self._env, self._end)
        self._in_flight[job] = transfer, slowed, disturbed, then
        if transfer.links:
            self._links.join(now, job, transfer)
        job.start(now, seconds, job.rate)
        for group in slowed:
            group.contend(now, 1 - transfer.contention, +1)

    def _end(self, job: Job, now: float) -> None:
        transfer, slowed, disturbed, then = self._in_flight.pop(job)
        if transfer.links:
            self._links.leave(now, job, transfer)
        for group in slowed:
            group.contend(now, 1 / (1 - transfer.contention), -1)
        for group in disturbed:
            group.concurrent -= 1
        then(now)

    def _find_affected(self, transfer: Transfer) -> list[_Groups]:
        """The groups whose compute it slows; and these with those whose ops share a link with it."""
        slowed = transfer.members if transfer.contention else ()
        disturbed = set(slowed).union(*(self._users[link] for link in transfer.links))
        return [[self._groups[index] for index in sorted(each)] for each in (slowed, disturbed)]
