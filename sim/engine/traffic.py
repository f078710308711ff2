"""Transfers in flight: the links that they share, and the cohorts that they disturb."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from simpy import Environment

from sim.engine.cohort import Cohort, Then
from sim.engine.job import Job
from sim.engine.program import Program, Transfer
from sim.engine.sharing import Links

Launch = Callable[[float, Transfer, float, Then], None]  # now, the transfer, its seconds alone, on landing


class _Reach(NamedTuple):
    drags: list[Cohort]  # whose compute a transfer slows
    visits: list[Cohort]  # these, and those whose own transfers share a link with it


class Traffic:
    def __init__(self, env: Environment, cohorts: list[Cohort], program: Program) -> None:
        self._env, self._cohorts, self._links = env, cohorts, Links()
        self._in_flight: dict[Job, tuple[Transfer, list[Cohort], Sequence[Cohort], Then]] = {}
        self._reach = cache(self._find_reach)
        self._tenants: defaultdict[int, set[int]] = defaultdict(set)
        for index, pieces in enumerate(program.cohorts):
            for transfer in filter(None, dict.fromkeys(pieces.transfers)):
                for link in transfer.links:
                    self._tenants[link].add(index)
        # A coasting cohort's transfers are not seen, so cohorts that share a link never coast.
        for index in set().union(*(tenants for tenants in self._tenants.values() if len(tenants) > 1)):
            cohorts[index].visitors += 1

    def launch(self, now: float, transfer: Transfer, seconds: float, then: Then) -> None:
        """A transfer that is part of a cohort's present piece."""
        self._fly(now, transfer, seconds, self._reach(transfer).drags, (), then)

    def launch_beside(self, now: float, transfer: Transfer, seconds: float, then: Then) -> None:
        """Any other. It visits the cohorts that it may slow, and they stop coasting."""
        drags, visits = self._reach(transfer)
        for cohort in visits:
            cohort.visitors += 1
            if cohort.on_visit:
                cohort.on_visit(now)
        self._fly(now, transfer, seconds, drags, visits, then)

    def _fly(
        self,
        now: float,
        transfer: Transfer,
        seconds: float,
        drags: list[Cohort],
        visits: Sequence[Cohort],
        then: Then,
    ) -> None:
        job = Job(self._env, self._land)
        self._in_flight[job] = transfer, drags, visits, then
        if transfer.links:
            self._links.join(now, job, transfer)
        job.start(now, seconds, job.rate)
        for cohort in drags:
            cohort.drag(now, 1 - transfer.drag, +1)

    def _land(self, job: Job, now: float) -> None:
        transfer, drags, visits, then = self._in_flight.pop(job)
        if transfer.links:
            self._links.leave(now, job, transfer)
        for cohort in drags:
            cohort.drag(now, 1 / (1 - transfer.drag), -1)
        for cohort in visits:
            cohort.visitors -= 1
        then(now)

    def _find_reach(self, transfer: Transfer) -> _Reach:
        dragged = transfer.members if transfer.drag else ()
        visited = set(dragged).union(*(self._tenants[link] for link in transfer.links))
        return _Reach(*([self._cohorts[index] for index in sorted(each)] for each in (dragged, visited)))
