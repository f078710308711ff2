"""A plain simulator to hold the engine to: a process for each rank's compute stream and for each transfer.

It takes the tasks of every replica, and works out each rank's own work and each transfer's real links.
Nothing is skipped, and every rate is solved again at every event. It shares these rules with the engine:

- a collective or a pipeline send is one job for the rank group, which starts when its last rank is ready;
- a group's ranks start each op together, unless the op is independent;
- the host's stall is the first part of an op's work;
- a transfer fills each link in proportion to its usual sizes.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import simpy

from sim.cost.kernel_table import Counts
from sim.cost.kernels import KernelCosts
from sim.cost.model import CostModel
from sim.cost.shared_links import share_links
from sim.cost.step import cost_step
from sim.cost.symmetry import every_replica
from sim.cost.tasks import TaskBuilder
from sim.cost.world import World
from sim.model.masks import keys_by_rank
from sim.pipeline.pipeline import Pipeline
from sim.pipeline.program import build_program
from sim.routing.loads import groups_differ

RANKING = ("busy", "own", "tp", "cp", "ep", "pp", "dp", "host")  # what a moment counts as, first to last


@dataclass(eq=False)
class Job:
    left: float  # seconds at full speed
    ranks: tuple
    kind: str
    links: dict | None = None  # a transfer's share of each link, alone
    contention: float = 0.0
    inline: bool = False  # a transfer that is an op of the compute stream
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
                speed[rank] *= 1 - job.contention
        for job in self.jobs:
            if job.links is None:
                job.rate = speed[job.ranks[0]]
        if self.jobs:
            self._wake_in(min(job.left / job.rate for job in self.jobs))


def unreduced(scenario):
    """The program and cost model of a scenario, with no symmetry reduction."""
    pipeline = Pipeline(scenario)
    return build_program(pipeline), CostModel(pipeline, World(scenario, every_replica), KernelCosts(scenario))


class Reference:
    def __init__(self, scenario, real_links=True):
        self.scenario, (program, self.model) = scenario, unreduced(scenario)
        self._links, self._real_links, self._loads = {}, real_links, {}
        self._watch_transfers()
        self.tables, world = cost_step(self.model).tables, self.model.world
        self.graph = TaskBuilder(program, self.model, self.tables).graph
        share_links(self.model.communicators.made.values())
        self.ranks = [tuple(world.ranks(group)[0].tolist()) for group in world.groups]
        self.env = simpy.Environment()
        self.fluid, self._meetings, self._last_async = Fluid(self.env), {}, defaultdict(list)
        self._ended = {task: self.env.event() for task in self.graph.tasks}

    def step_time(self):
        tasks = self.graph.tasks
        for group, ranks in enumerate(self.ranks):
            for rank in ranks:
                self.env.process(self._compute(rank, [task for task in tasks if task.group == group]))
        for task in tasks:
            if task.group < 0:
                self.env.process(self._beside(task))
        self.env.run(self.env.all_of(self._ended.values()))
        return self.env.now

    def breakdown(self):
        """The mean over ranks, after `step_time`. `busy` is any operator, and `idle` the rest of the step."""
        mean = {kind: self.fluid.seconds[kind] / self.scenario.cluster.devices for kind in RANKING}
        del mean["own"]
        return mean | {"idle": self.env.now - sum(mean.values())}

    def _compute(self, rank, tasks):
        previous, sent_async = None, {}
        for task in tasks:
            yield self.env.all_of([self._ended[other] for other in task.after if other is not previous])
            action = self.action_of(task)
            use = (task.first - action.first) // len(action.transfers)
            for row in range(task.first, task.stop):
                index = (row - action.first) % len(action.transfers)
                mode, needs = action.ops.modes[index], action.ops.needs.get(index)
                sending = (task, index, action.transfers[index], action.transfer_time[use, index])
                if mode == "async":
                    sent_async[index] = self.queue_async(*sending)
                    continue
                if needs is not None:
                    yield (yield sent_async[needs])
                sent = [] if mode == "independent" else (yield self.start_op(*sending))
                for kind, seconds in (("host", action.stall[index]), ("busy", self.work(rank, task, index))):
                    if seconds:
                        yield self.fluid.start(Job(seconds, (rank,), kind))
                yield self.env.all_of(sent)
            self.meet((task, "end"), self.ranks[task.group], self._ended[task].succeed)
            previous = task

    def start_op(self, task, index, transfer, seconds):
        return self.meet(
            (task, index),
            self.ranks[task.group],
            lambda: [self._send(transfer, seconds, inline=True)] if seconds else [],
        )

    def queue_async(self, task, index, transfer, seconds):
        """No rank waits here. The event's value is the transfer, once the last rank has queued it."""

        def send(earlier):
            yield self.env.all_of(earlier)
            yield self._send(transfer, seconds)

        def queue():
            self._last_async[task.group] = [self.env.process(send(self._last_async[task.group]))]
            return self._last_async[task.group][0]

        return self.meet((task, index), self.ranks[task.group], queue)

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
        return self.fluid.start(Job(seconds, ranks, transfer.kind, links, transfer.contention, inline))

    def action_of(self, task):
        return next(each for each in self.tables[task.group].actions if each.type == task.label.type)

    def work(self, rank, task, index):
        seconds = 0.0
        for segment, half, block in self.action_of(task).ops.ops[index]:
            cost = self.model.kernels.of(segment)
            seconds += sum(cost.by_kernel)
            for each in cost.variable:
                mask = each.quantity.source
                amounts = self.keys(rank, task, half, mask) if mask else self.rows(rank, task, half, block)
                seconds += each.table(Counts(amounts)).sum()
        return seconds * self.scenario.cluster.slow_devices.get(rank, 1.0)

    def keys(self, rank, task, half, mask):
        """That the rank's queries see. Ranks count through tp, then cp, then dp."""
        layout, keys = self.scenario.layout, keys_by_rank(self.scenario, mask)
        dp, cp = divmod(rank // layout.tp % (layout.cp * self.scenario.dp), layout.cp)
        return keys[task.label.passes[half].micro_batch % len(keys), dp, cp][None]

    def rows(self, rank, task, half, block):
        """Of each of the rank's own experts."""
        world, (_, stage, batch, *_) = self.model.world, task.label.passes[half]
        groups = world.grid.groups["experts"] + world.grid.offsets[world.groups[task.group].pp_rank]
        ((group, member),) = np.argwhere(groups == rank).tolist()
        key = self.model.pipeline.stages[stage][block].layer, group * groups_differ(self.scenario)
        if key not in self._loads:
            self._loads[key] = self.model.loads.of(*key).rows
        rows, layout = self._loads[key], self.scenario.layout
        return rows[batch % len(rows)].reshape(layout.ep, -1)[member // layout.etp]

    def _watch_transfers(self):
        """Route each transfer again as it is made, from its own ranks onto single links."""
        make = self.model.communicators.transfer

        def transfer(communicator, collective, members, usual, *rest):
            made = make(communicator, collective, members, usual, *rest)
            if usual[1]:
                route = self.model.world.routes.of(communicator.algorithm, communicator.groups)
                self._links[made] = shares(route, *usual)
            return made

        self.model.communicators.transfer = transfer


def shares(route, sizes, seconds):
    filled = (route.on_links(sizes) / seconds).tolist()
    return {link: share for link, share in zip(route.links.tolist(), filled, strict=True) if share}
