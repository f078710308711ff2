"""Max-min sharing of links between transfers. It sees capacities and weights, not a topology."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from sim.engine.job import Job
from sim.engine.tasks import Transfer

FEW = 4  # so few transfers meet again and again that their rates are kept
MANY_LINKS = 16  # with more overbooked, one wide transfer may tie many others together
FULL = 1 + 1e-11  # a link's capacity, and the rounding of a running sum


class Claim(NamedTuple):
    """What a transfer asks of the links. Its rate is a share of its speed alone, up to `ceiling`."""

    links: dict[int, float]  # the share of each link that it fills at full speed
    weight: float = 1.0
    ceiling: float = 1.0


class Grant(NamedTuple):
    """A claim's max-min rate, and the link that limits it."""

    rate: float
    bottleneck: int | None  # None at its ceiling


Grants = Iterable[tuple[Job, Grant]]


class Links:
    """The transfers on each link, and their rates. Only links that would overfill are solved."""

    def __init__(self) -> None:
        self._users: defaultdict[int, dict[Job, Transfer]] = defaultdict(dict)
        self._booked: defaultdict[int, float] = defaultdict(float)
        self._overbooked: set[int] = set()
        self._bottlenecks: dict[Job, int] = {}  # of the jobs that are held back
        self._solved: dict[tuple[Transfer, ...], list[Grant]] = {}

    def join(self, now: float, job: Job, transfer: Transfer) -> None:
        """Put a transfer on its links, and set the rates that this changes."""
        users, booked, tight = self._users, self._booked, []
        for link, share in transfer.links.items():
            users[link][job] = transfer
            booked[link] = total = booked[link] + share
            if total > FULL:
                tight.append(link)
        if tight:
            self._overbooked.update(tight)
            self._share_around(now, tight)

    def leave(self, now: float, job: Job, transfer: Transfer) -> None:
        """Take a transfer off its links, and set the rates that this changes."""
        users, booked, tight = self._users, self._booked, []
        for link, share in transfer.links.items():
            del users[link][job]
            if (total := booked[link]) > FULL:
                tight.append(link)
                if total - share <= FULL:
                    self._overbooked.remove(link)
            booked[link] = total - share if users[link] else 0.0
        self._bottlenecks.pop(job, None)
        if tight:
            self._share_around(now, tight)

    def _share_around(self, now: float, changed: list[int]) -> None:
        near: dict[Job, Transfer] = {}
        for link in changed:
            near.update(self._users[link])
        grants = self._share_locally(changed, near) if len(self._overbooked) > MANY_LINKS else None
        for job, (rate, bottleneck) in self._share_fully(near, set(changed)) if grants is None else grants:
            if bottleneck is None:
                self._bottlenecks.pop(job, None)
            else:
                self._bottlenecks[job] = bottleneck
            if rate != job.rate:
                job.set_rate(now, rate)

    def _share_locally(self, changed: list[int], near: dict[Job, Transfer]) -> Grants | None:
        """Solve on the changed links alone. That stands if no job with further links changes its rate."""
        claims, reaching = [], []
        here = self._overbooked.intersection(changed)
        for job, other in near.items():
            tight = other.links.keys() & self._overbooked
            reaching.append(not tight <= here)
            held_here = self._bottlenecks.get(job) in changed
            links = {link: other.links[link] for link in tight & here}
            claims.append(Claim(links, other.weight, 1.0 if held_here else job.rate))
        moved = []
        for job, reaches, grant in zip(near, reaching, max_min(claims), strict=True):
            if grant.rate != job.rate:
                if reaches:
                    return None
                moved.append((job, grant))
        return moved

    def _share_fully(self, jobs: dict[Job, Transfer], followed: set[int]) -> Grants:
        """Solve for these jobs and all that a chain of overbooked links joins to them."""
        meeting, overbooked = list(jobs.values()), self._overbooked
        for transfer in meeting:
            for link in transfer.links:
                if link in overbooked and link not in followed:
                    followed.add(link)
                    for job, other in self._users[link].items():
                        if job not in jobs:
                            jobs[job] = other
                            meeting.append(other)
        if (grants := self._solved.get(key := tuple(meeting))) is None:
            grants = max_min([Claim(self._tight_shares(transfer), transfer.weight) for transfer in meeting])
            if len(meeting) <= FEW:
                self._solved[key] = grants
        return zip(jobs, grants, strict=True)

    def _tight_shares(self, transfer: Transfer) -> dict[int, float]:
        return {link: transfer.links[link] for link in transfer.links.keys() & self._overbooked}


def max_min(claims: Sequence[Claim]) -> list[Grant]:
    """The max-min fair rates: all rise together, inversely to weight, until a link or ceiling stops each."""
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
        if key < 0 and grants[~key]:
            continue
        for index in list(users[key]) if key >= 0 else [~key]:
            links, weight, ceiling = claims[index]
            grants[index] = grant = Grant(level / weight, key) if key >= 0 else Grant(ceiling, None)
            for link, share in links.items():
                room[link] -= share * grant.rate
                demand[link] = max(demand[link] - share / weight, 1e-300)
                users[link].discard(index)
    return [grant for grant in grants if grant]
