"""Max-min sharing of links between transfers. It sees capacities and weights, not a topology."""

from collections import defaultdict
from collections.abc import Sequence

from sim.engine.job import Job
from sim.engine.program import Transfer

FEW = 4  # so few transfers meet again and again, so their rates are kept


class Links:
    def __init__(self) -> None:
        self._users: defaultdict[int, dict[Job, Transfer]] = defaultdict(dict)
        self._solved: dict[tuple[Transfer, ...], list[float]] = {}

    def join(self, job: Job, transfer: Transfer) -> None:
        met = False
        for link in transfer.links:
            users = self._users[link]
            met = met or bool(users)
            users[job] = transfer
        if met:
            self._share_around(transfer)

    def leave(self, job: Job, transfer: Transfer) -> None:
        freed = False
        for link in transfer.links:
            users = self._users[link]
            del users[job]
            if users and not freed:
                freed = any(other.rate < 1 for other in users)
        if freed:
            self._share_around(transfer)

    def _share_around(self, transfer: Transfer) -> None:
        """Solve again for all jobs that a chain of shared links joins to this transfer."""
        jobs: dict[Job, Transfer] = {}
        links = list(transfer.links)
        seen = set(links)
        for link in links:
            for job, other in self._users[link].items():
                if job not in jobs:
                    jobs[job] = other
                    links += [further for further in other.links if further not in seen]
                    seen.update(other.links)
        meeting = tuple(jobs.values())
        if (rates := self._solved.get(meeting)) is None:
            rates = max_min(meeting)
            if len(meeting) <= FEW:
                self._solved[meeting] = rates
        for job, rate in zip(jobs, rates, strict=True):
            if rate != job.rate:
                job.set_rate(rate)


def max_min(transfers: Sequence[Transfer]) -> list[float]:
    """Each transfer's rate, as a share of its speed alone. All rise together until a link is full."""
    rates = [1.0] * len(transfers)
    rising = dict(enumerate(transfers))
    taken: dict[int, float] = {}
    while rising:
        demand: dict[int, float] = {}
        level = 1.0
        for transfer in rising.values():
            weight = transfer.weight
            level = min(level, weight)
            for link, share in transfer.links.items():
                demand[link] = demand.get(link, 0.0) + share / weight
        limits = {link: (1 - taken.get(link, 0.0)) / wanted for link, wanted in demand.items()}
        level = min(level, min(limits.values(), default=1.0))
        nearly = level * (1 + 1e-12)
        full = {link for link, limit in limits.items() if limit <= nearly}
        for index, transfer in list(rising.items()):
            if transfer.weight <= nearly or not full.isdisjoint(transfer.links):
                rates[index] = rate = 1.0 if transfer.weight <= nearly else level / transfer.weight
                del rising[index]
                for link, share in transfer.links.items():
                    taken[link] = taken.get(link, 0.0) + share * rate
    return rates
