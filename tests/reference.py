"""A plain simulator to hold the engine to: a process for each rank's compute stream and for each transfer.

It takes the tasks of an unfolded plan, and works out each rank's own work and each transfer's real links.
Nothing coasts, and every rate is solved again at every event. It shares these rules with the engine:

- a collective or a pipeline send is one job for the cohort, which starts when its last rank is ready;
- a cohort's ranks start each piece together, unless the piece is loose;
- the host's stall is the first part of a piece's work;
- a transfer fills each link in proportion to its usual sizes.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import simpy

from sim.hardware.expert_cost import Rows
from sim.routing.loads import groups_differ
from sim.schedule.folding import unfolded
from sim.schedule.lowering import lower
from sim.schedule.setting import Setting

RANKING = ("busy", "own", "tp", "cp", "ep", "pp", "dp", "host")  # what a moment counts as, first to last


@dataclass(eq=False)
class Job:
    left: float  # seconds at full speed
    ranks: tuple
    kind: str
    links: dict | None = None  # a transfer's share of each link, alone
    drag: float = 0.0
    inline: bool = False  # a transfer that is a piece of the compute stream
    rate: float = 1.0
    done: simpy.Event = field(init=False)


def fair_rates(demands):
    """Max-min by filling: raise all rates together, and freeze those that meet a full link."""
    rates, rising = [0.0] * len(demands), set(range(len(demands)))
    room = defaultdict(lambda: 1.0)
    while rising:
        wanted = Counter()
        for index in rising:
            wanted.update(demands[index])
        rise = min([1 - rates[min(rising)]] + [room[link] / share for link, share in wanted.items()])
        for link, share in wanted.items():
            room[link] -= rise * share
        for index in rising:
            rates[index] += rise
        full = {link for link in wanted if room[link] < 1e-13}
        rising = {index for index in rising if rates[index] < 1 - 1e-13 and full.isdisjoint(demands[index])}
    return rates


class Fluid:
    """All the jobs in progress."""

    def __init__(self, env):
        self.env, self.jobs, self.seconds = env, [], Counter()
        self._since, self._timer, self._demands, self._rates = 0.0, None, [], []

    def start(self, job):
        self._advance()
        job.done = self.env.event()
        self.jobs.append(job)
        self._wake_in(0.0)
        return job.done

    def _wake_in(self, seconds):
        self._timer = self.env.timeout(seconds)
        self._timer.callbacks.append(self._settle)

    def _advance(self):
        elapsed, self._since = self.env.now - self._since, self.env.now
        if not elapsed:
            return
        doing = {}
        for job in sorted(self.jobs, key=lambda job: RANKING.index("own" if job.inline else job.kind)):
            job.left -= elapsed * job.rate
            doing = dict.fromkeys(job.ranks, job.kind) | doing
        for kind in doing.values():
            self.seconds[kind] += elapsed

    def _settle(self, timer):
        if timer is not self._timer:
            return
        self._advance()
        for job in [job for job in self.jobs if job.left <= 1e-14 * self.env.now]:
            self.jobs.remove(job)
            job.done.succeed()
        transfers = [job for job in self.jobs if job.links is not None]
        if (demands := [job.links for job in transfers]) != self._demands:
            self._demands, self._rates = demands, fair_rates(demands)
        speed = defaultdict(lambda: 1.0)
        for job, rate in zip(transfers, self._rates, strict=True):
            job.rate = rate
            for rank in job.ranks:
                speed[rank] *= 1 - job.drag
        for job in self.jobs:
            if job.links is None:
                job.rate = speed[job.ranks[0]]
        if self.jobs:
            self._wake_in(min(job.left / job.rate for job in self.jobs))


class Reference:
    def __init__(self, scenario, real_links=True):
        self.scenario, self.setting = scenario, Setting(scenario, unfolded)
        self._links, self._real_links, self._loads = {}, real_links, {}
        self._watch_wiring()
        self.plan = lower(self.setting)
        self.ranks = [tuple(self.setting.ranks(place)[0].tolist()) for place in self.setting.places]
        self.env = simpy.Environment()
        self.fluid, self._meetings, self._last_exchange = Fluid(self.env), {}, defaultdict(list)
        self._ended = {task: self.env.event() for task in self.plan.program.tasks}

    def step_time(self):
        tasks = self.plan.program.tasks
        for cohort, ranks in enumerate(self.ranks):
            for rank in ranks:
                self.env.process(self._compute(rank, [task for task in tasks if task.cohort == cohort]))
        for task in tasks:
            if task.cohort < 0:
                self.env.process(self._beside(task))
        self.env.run(self.env.all_of(self._ended.values()))
        return self.env.now

    def breakdown(self):
        """The mean over ranks, after `step_time`. `busy` is any operator, and `idle` the rest of the step."""
        mean = {kind: self.fluid.seconds[kind] / self.scenario.cluster.devices for kind in RANKING}
        del mean["own"]
        return mean | {"idle": self.env.now - sum(mean.values())}

    def _compute(self, rank, tasks):
        previous, landings = None, {}
        for task in tasks:
            yield self.env.all_of([self._ended[other] for other in task.after if other is not previous])
            passage, version = self.plan.costing.scores[task.cohort].version_of(task.label)
            for piece in range(task.first, task.stop):
                index = (piece - passage.first) % len(passage.transfers)
                mode, needs = passage.template.modes[index], passage.template.needs.get(index)
                sending = (task, index, passage.transfers[index], passage.wire[version, index])
                if mode == "exchange":
                    landings[index] = self.queue_exchange(*sending)
                    continue
                if needs is not None:
                    yield (yield landings[needs])
                sent = [] if mode == "loose" else (yield self.start_piece(*sending))
                for kind, seconds in (("host", passage.stall[index]), ("busy", self.work(rank, task, index))):
                    if seconds:
                        yield self.fluid.start(Job(seconds, (rank,), kind))
                yield self.env.all_of(sent)
            self.meet((task, "end"), self.ranks[task.cohort], self._ended[task].succeed)
            previous = task

    def start_piece(self, task, index, transfer, seconds):
        return self.meet(
            (task, index),
            self.ranks[task.cohort],
            lambda: [self._send(transfer, seconds, inline=True)] if seconds else [],
        )

    def queue_exchange(self, task, index, transfer, seconds):
        """No rank waits here. The event's value is the exchange, once the last rank has queued it."""

        def exchange(earlier):
            yield self.env.all_of(earlier)
            yield self._send(transfer, seconds)

        def queue():
            self._last_exchange[task.cohort] = [self.env.process(exchange(self._last_exchange[task.cohort]))]
            return self._last_exchange[task.cohort][0]

        return self.meet((task, index), self.ranks[task.cohort], queue)

    def _beside(self, task):
        yield self.env.all_of([self._ended[other] for other in task.after])
        if task.transfer:
            yield self._send(task.transfer, task.seconds)
        self._ended[task].succeed()

    def meet(self, key, ranks, then):
        """An event for all these ranks. The last to arrive calls `then`, which gives its value."""
        event, arrived = self._meetings.pop(key, None) or (self.env.event(), 0)
        if arrived + 1 == len(ranks):
            return event.succeed(then())
        self._meetings[key] = event, arrived + 1
        return event

    def _send(self, transfer, seconds, inline=False):
        ranks = tuple(rank for member in transfer.members for rank in self.ranks[member])
        links = self._links.get(transfer, {}) if self._real_links else transfer.links
        return self.fluid.start(Job(seconds, ranks, transfer.kind, links, transfer.drag, inline))

    def work(self, rank, task, index):
        passage, _ = self.plan.costing.scores[task.cohort].version_of(task.label)
        seconds = 0.0
        for beat, side, slot in passage.template.pieces[index]:
            seconds += sum(timed.seconds for timed in beat.kernels)
            for cost, _ in beat.expert_costs:
                seconds += cost(Rows(self.rows(rank, task, side, slot))).sum()
        return seconds * self.scenario.cluster.slow_devices.get(rank, 1.0)

    def rows(self, rank, task, side, slot):
        """Of each of the rank's own experts."""
        setting, (stage, _, batch) = self.setting, task.label[side]
        groups = setting.grid.groups["experts"] + setting.grid.offset(setting.places[task.cohort].position)
        ((group, member),) = np.argwhere(groups == rank).tolist()
        key = setting.stages[stage][slot].layer, group * groups_differ(self.scenario)
        if key not in self._loads:
            self._loads[key] = setting.loads.of(*key).rows
        rows, layout = self._loads[key], self.scenario.layout
        return rows[batch % len(rows)].reshape(layout.ep, -1)[member // layout.etp]

    def _watch_wiring(self):
        """Route each transfer again as it is made, from its own ranks onto single links."""
        wiring, complete = self.setting.wiring, self.setting.wiring.transfer

        def transfer(channel, sizes, seconds, described, stream):
            if seconds:
                self._links[described] = shares(
                    wiring.routes.of(channel.shape, channel.groups), sizes, seconds
                )
            return complete(channel, sizes, seconds, described, stream)

        wiring.transfer = transfer


def shares(route, sizes, seconds):
    filled = (route.on_links(sizes) / seconds).tolist()
    return {link: share for link, share in zip(route.links.tolist(), filled, strict=True) if share}
