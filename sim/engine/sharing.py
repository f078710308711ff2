"""Max-min sharing of links between transfers. It sees capacities and weights, not a topology."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from sim.engine.job import Job
from sim.engine.program import Transfer

FEW = 4  # so few transfers meet again and again that their rates are kept
WIDE = 16  # a transfer with more links than this ties many others together


class Claim(NamedTuple):
    links: dict[int, float]  # the share of each link that it fills at full speed
    weight: float = 1.0
    ceiling: float = 1.0


class Grant(NamedTuple):
    rate: float
    bottleneck: int | None  # None at its ceiling


Grants = Iterable[tuple[Job, Grant]]


class Links:
    def __init__(self) -> None:
        self._users: defaultdict[int, dict[Job, Transfer]] = defaultdict(dict)
        self._bottlenecks: dict[Job, int] = {}  # of the jobs that are held back
        self._solved: dict[tuple[Transfer, ...], list[Grant]] = {}

    def join(self, now: float, job: Job, transfer: Transfer) -> None:
        met = False
        for link in transfer.links:
            users = self._users[link]
            if users:
                met = True
            users[job] = transfer
        if met:
            self._share_around(now, transfer)

    def leave(self, now: float, job: Job, transfer: Transfer) -> None:
        freed = False
        for link in transfer.links:
            users = self._users[link]
            del users[job]
            if users and not freed:
                freed = not self._bottlenecks.keys().isdisjoint(users)
        self._bottlenecks.pop(job, None)
        if freed:
            self._share_around(now, transfer)

    def _share_around(self, now: float, changed: Transfer) -> None:
        near: dict[Job, Transfer] = {}
        for link in changed.links:
            near.update(self._users[link])
        beside_wide = len(changed.links) <= WIDE < max([len(other.links) for other in near.values()])
        grants = self._share_locally(changed, near) if beside_wide else None
        for job, (rate, bottleneck) in self._share_fully(near) if grants is None else grants:
            if bottleneck is None:
                self._bottlenecks.pop(job, None)
            else:
                self._bottlenecks[job] = bottleneck
            if rate != job.rate:
                job.set_rate(now, rate)

    def _share_locally(self, changed: Transfer, near: dict[Job, Transfer]) -> Grants | None:
        """Solve on the changed links alone. That stands if no job with further links changes its rate."""
        here, claims = changed.links, []
        for job, other in near.items():
            held_here = self._bottlenecks.get(job) in here
            links = {link: other.links[link] for link in here if link in other.links}
            claims.append(Claim(links, other.weight, 1.0 if held_here else job.rate))
        grants = max_min(claims)
        for (job, other), claim, grant in zip(near.items(), claims, grants, strict=True):
            if len(claim.links) < len(other.links) and grant.rate != job.rate:
                return None
        return [(job, grant) for job, grant in zip(near, grants, strict=True) if grant.rate != job.rate]

    def _share_fully(self, jobs: dict[Job, Transfer]) -> Grants:
        """Solve for these jobs and all that a chain of shared links joins to them."""
        reached = list(jobs.values())
        for transfer in reached:
            for link in transfer.links:
                for job, other in self._users[link].items():
                    if job not in jobs:
                        jobs[job] = other
                        reached.append(other)
        meeting = tuple(reached)
        if (grants := self._solved.get(meeting)) is None:
            grants = max_min([Claim(self._contested(transfer), transfer.weight) for transfer in meeting])
            if len(meeting) <= FEW:
                self._solved[meeting] = grants
        return zip(jobs, grants, strict=True)

    def _contested(self, transfer: Transfer) -> dict[int, float]:
        return {link: share for link, share in transfer.links.items() if len(self._users[link]) > 1}


def max_min(claims: Sequence[Claim]) -> list[Grant]:
    """All rates rise together, each inversely to its weight, until a link or a ceiling stops it."""
    grants: list[Grant | None] = [None] * len(claims)
    room: dict[int, float] = {}
    demand: dict[int, float] = {}  # for each unit of level, from the claims that still rise
    users: defaultdict[int, set[int]] = defaultdict(set)
    for index, (links, weight, _) in enumerate(claims):
        for link, share in links.items():
            room[link], demand[link] = 1.0, demand.get(link, 0.0) + share / weight
            users[link].add(index)
    # (level, link) or (level, ~claim). A link's level only rises, so a stale entry is just put back.
    stops = [(1 / wanted, link) for link, wanted in demand.items()]
    stops += [(claim.weight * claim.ceiling * (1 - 1e-12), ~index) for index, claim in enumerate(claims)]
    heapify(stops)
    while stops:
        level, key = heappop(stops)
        if key >= 0 and users[key] and (present := room[key] / demand[key]) > level:
            heappush(stops, (present, key))
            continue
        for index in list(users[key]) if key >= 0 else [~key] * (grants[~key] is None):
            links, weight, ceiling = claims[index]
            grants[index] = grant = Grant(level / weight, key) if key >= 0 else Grant(ceiling, None)
            for link, share in links.items():
                room[link] -= share * grant.rate
                demand[link] = max(demand[link] - share / weight, 1e-300)
                users[link].discard(index)
    return [grant for grant in grants if grant]
