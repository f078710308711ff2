"""Gradient reductions and parameter gathers of one pipeline position, in order on one stream."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from sim.engine.program import Task, Transfer
from sim.orders.action import Action, Pass
from sim.schedule.agenda import Form
from sim.schedule.setting import Setting
from sim.schedule.wiring import Channel
from sim.workload.operator import Group
from sim.workload.optimizer import Held, held_by

BUCKET_PARAMETERS = 40e6  # Megatron's default


class Bucket(NamedTuple):
    slot: int  # its first block: the first that a forward needs, and the last that a backward finishes
    held: Held


class Hooks(NamedTuple):
    """For one action, by piece: the buckets whose weights it needs, and whose gradients precede it."""

    needs: dict[int, int]
    completes: dict[int, list[Held]]
    width: int  # the action's pieces


def shards_of(setting: Setting, pattern: str, held: Held) -> list[tuple[Group, float]]:
    """The groups that gather these parameters or reduce their gradients, each with its bytes."""
    training = setting.scenario.training
    width = training.element_bytes if pattern == "all_gather" else training.gradient_bytes
    shards: list[tuple[Group, float]] = [("dp", held.dense * width), ("edp", held.expert * width)]
    return [(group, size) for group, size in shards if size and setting.grid.groups[group].shape[1] > 1]


class DataParallel:
    def __init__(self, setting: Setting, position: int, tasks: list[Task]) -> None:
        self._setting, self._position, self._tasks = setting, position, tasks
        self._scenario = scenario = setting.scenario
        self._zero = scenario.layout.zero
        self._members = tuple(place.index for place in setting.places[position :: scenario.layout.pp])
        self._transfer = cache(self._make_transfer)
        self._buckets = cache(self._make_buckets)
        self._template = cache(lambda form: setting.template(form, position))
        self.last: Task | None = None
        self._wanted: list[Held] = []
        self._gathers: list[Task | None] = []
        self._needed = 0
        self.hooks = (
            self._find_hooks() if scenario.dp * scenario.layout.cp > 1 or scenario.expert_dp > 1 else {}
        )

    def gather(self, count: int, tails: list[Task]) -> list[Task]:
        """Issue the gathers that are due, and return those of the next `count` buckets."""
        prefetched = self._scenario.layout.prefetch_layers if self._scenario.overlaps("dp_param") else 0
        ahead = prefetched if self._zero == 3 else len(self._wanted)
        self._needed += count
        for held in self._wanted[len(self._gathers) : self._needed + ahead]:
            self._gathers.append(self._issue("all_gather", held, tails))
        return [task for task in self._gathers[self._needed - count : self._needed] if task]

    def reduce(self, held: Held, tails: list[Task]) -> list[Task]:
        """Returns what the compute stream must wait for."""
        task = self._issue("reduce_scatter" if self._zero else "all_reduce", held, tails)
        return [task] if task and not self._scenario.overlaps("dp_grad") else []

    def finish_gradients(self, tails: list[Task]) -> None:
        if self._zero < 2 and not self._scenario.overlaps("dp_grad"):
            self.reduce(self._setting.held(self._position), tails)

    def after_update(self, tails: list[Task]) -> None:
        if self._zero in (1, 2) and not self._scenario.overlaps("dp_param"):
            self._issue("all_gather", self._setting.held(self._position), tails)

    def _find_hooks(self) -> dict[Action, Hooks]:
        agenda = self._setting.agenda(self._position)
        passes = [each for action in agenda.actions for each in action]
        first_forward = {each.stage: each for each in reversed(passes) if each.kind == "F"}
        last_gradient = {each.stage: each for each in passes if each.kind in "BW"}
        gathering: set[Pass] = set()
        reducing: set[Pass] = set()
        if self._zero == 3:
            gathering = {each for each in passes if each.kind != "W"}
        elif self._zero and self._scenario.overlaps("dp_param"):
            gathering = set(first_forward.values())  # the last step's update, gathered behind this forward
        if self._zero >= 2:
            reducing = {each for each in passes if each.kind in "BW"}
        elif self._scenario.overlaps("dp_grad"):
            reducing = set(last_gradient.values())
        hooked = gathering | reducing
        return {
            action: self._hooks_of(action, form, gathering, reducing)
            for action, form in zip(agenda.actions, agenda.forms, strict=True)
            if not hooked.isdisjoint(action)
        }

    def _hooks_of(self, action: Action, form: Form, gathering: set[Pass], reducing: set[Pass]) -> Hooks:
        template = self._template(form)
        spans, width = template.block_spans, len(template.pieces)
        needs: defaultdict[int, list[Held]] = defaultdict(list)
        completes: defaultdict[int, list[Held]] = defaultdict(list)
        for side, each in enumerate(action):
            for slot, held in self._buckets(each.stage):
                # A block with nothing to do in this pass counts as done at its end.
                first, stop = spans.get((side, slot), (width, width))
                if each in gathering and first < width:
                    needs[first].append(held)
                if each in reducing:
                    completes[stop].append(held)
        self._wanted += [held for piece in sorted(needs) for held in needs[piece]]
        return Hooks({piece: len(helds) for piece, helds in needs.items()}, dict(completes), width)

    def _make_buckets(self, stage: int) -> list[Bucket]:
        buckets: list[Bucket] = []
        for slot, block in enumerate(self._setting.blocks(stage)):
            held = held_by(self._scenario, [block])
            if buckets and self._zero < 2 and buckets[-1].held.total < BUCKET_PARAMETERS:
                first, (dense, expert) = buckets[-1]
                buckets[-1] = Bucket(first, Held(dense + held.dense, expert + held.expert))
            elif held.total:
                buckets.append(Bucket(slot, held))
        return buckets

    def _issue(self, pattern: str, held: Held, tails: list[Task]) -> Task | None:
        issued = None
        for group, size in shards_of(self._setting, pattern, held):
            channel, transfer, seconds = self._transfer(pattern, group, size)
            channel.carry("dp", size)
            after = [*tails, self.last] if self.last else list(tails)
            self.last = issued = Task(transfer.name, after, transfer=transfer, seconds=seconds)
            self._tasks.append(issued)
        return issued

    def _make_transfer(self, pattern: str, group: Group, size: float) -> tuple[Channel, Transfer, float]:
        grid, wiring = self._setting.grid, self._setting.wiring
        what = "parameters" if pattern == "all_gather" else "gradients"
        name = f"{what}.experts.{pattern}" if group == "edp" else f"{what}.{pattern}"
        transfer = Transfer(name, "dp", self._members, wiring.compute_share(pattern))
        groups = grid.groups[group][None] + grid.offset(self._position)
        return wiring.sized(pattern, groups, size, transfer, ("dp", self._position))
