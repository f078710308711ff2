"""The shipped schedules. Each is a generator of one pipeline rank's compute actions."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from sim.pipeline.actions import Action, overlap


class ScheduleConfig(NamedTuple):
    """All that a schedule depends on."""

    ranks: int
    micro_batches: int
    chunks: int = 1  # layout.vpp
    combined: bool = False  # Megatron's combined 1F1B, which overlaps forwards with backwards
    group: int = 0  # the micro-batches that pass a chunk together when interleaved; 0 for `ranks`


Generator = Callable[[ScheduleConfig, int], Iterator[Action]]
Placement = Callable[[ScheduleConfig, int], tuple[int, ...]]


def looped(config: ScheduleConfig, rank: int) -> tuple[int, ...]:
    """The rank's stages if the model goes round the pipeline once for each chunk."""
    return tuple(range(rank, config.chunks * config.ranks, config.ranks))


def v_shaped(config: ScheduleConfig, rank: int) -> tuple[int, ...]:
    """The rank's stages if the model goes down the pipeline and back."""
    return rank, 2 * config.ranks - 1 - rank


def mirrored(config: ScheduleConfig, rank: int) -> tuple[int, ...]:
    """The rank's stages if a second copy of the model runs the other way."""
    return tuple(sorted((rank, config.ranks - 1 - rank)))


class Schedule(NamedTuple):
    """A choice for `layout.schedule`."""

    actions: Generator
    stages: Placement
    chunks: int | None  # the model's stages over the ranks; None if `layout.vpp` says


SCHEDULES: dict[str, Schedule] = {}


def schedule(
    name: str, stages: Placement = looped, chunks: int | None = 1
) -> Callable[[Generator], Generator]:
    """Register a generator as a choice for `layout.schedule`."""

    def register(actions: Generator) -> Generator:
        SCHEDULES[name] = Schedule(actions, stages, chunks)
        return actions

    return register


@schedule("gpipe")
def gpipe(config: ScheduleConfig, rank: int) -> Iterator[Action]:
    """All forward passes, then all backward passes."""
    yield from (Action("F", rank, batch) for batch in range(config.micro_batches))
    yield from (Action("B", rank, batch) for batch in range(config.micro_batches))


@schedule("looped-bfs", chunks=None)
def looped_bfs(config: ScheduleConfig, rank: int) -> Iterator[Action]:
    """Breadth first (Lamy-Poirier, arXiv 2211.05953): all micro-batches pass one chunk before the next."""
    visits = [(stage, batch) for stage in looped(config, rank) for batch in range(config.micro_batches)]
    yield from (Action("F", *visit) for visit in visits)
    yield from (Action("B", *visit) for visit in reversed(visits))


@schedule("interleaved", chunks=None)
@schedule("1f1b")
def one_f_one_b(config: ScheduleConfig, rank: int) -> Iterator[Action]:
    """Megatron's 1F1B, plain or interleaved: micro-batches go through each chunk in groups."""
    (ranks, batches, chunks, combined, size), stages = config, looped(config, rank)
    size = size or ranks
    groups = [range(first, min(first + size, batches)) for first in range(0, batches, size)]
    forwards = [Action("F", stage, batch) for group in groups for stage in stages for batch in group]
    backwards = [Action("B", stage, batch) for group in groups for stage in stages[::-1] for batch in group]
    later = ranks - 1 - rank
    # The halves of an overlapped action must not depend on each other, which takes one more forward.
    warm_up = 2 * later + (chunks - 1) * size + combined if chunks > 1 or combined else later
    yield from forwards[:warm_up]
    steady = list(zip(forwards[warm_up:], backwards, strict=False))
    for pair in steady:
        yield from [overlap(*pair)] if combined else pair
    yield from backwards[len(steady) :]  # cool-down


@schedule("zb-h1")
def zb_h1(config: ScheduleConfig, rank: int) -> Iterator[Action]:
    """Zero Bubble H1: 1F1B with split backwards, and each weight gradient `rank` micro-batches late."""
    deferred: deque[Action] = deque()
    chunk = _Chunk(rank, deferred)
    for action in one_f_one_b(config._replace(combined=False), rank):
        yield action if action.kind == "F" else chunk.input_gradient()
        if len(deferred) > rank:
            yield deferred.popleft()
    yield from deferred


@schedule("zb-v", v_shaped, chunks=2)
def zb_v(config: ScheduleConfig, rank: int) -> Iterator[Action]:
    """Zero Bubble V. It is made for at least 2 x ranks - 1 micro-batches; any missing are left out."""
    padded = config._replace(micro_batches=max(config.micro_batches, 2 * config.ranks - 1))
    return (action for action in _zb_v_phases(padded, rank) if action.micro_batch < config.micro_batches)


def _zb_v_phases(config: ScheduleConfig, rank: int) -> Iterator[Action]:
    ranks, deferred = config.ranks, deque[Action]()
    down, up = (_Chunk(stage, deferred) for stage in v_shaped(config, rank))
    for _ in range(2 * (ranks - rank) - 1):  # warm-up of the first chunk
        yield down.forward()
    for _ in range(rank):  # warm-up of both
        yield from (up.forward(), down.forward())
    for _ in range(ranks - rank):  # the second chunk's first backwards
        yield from (up.forward(), up.input_gradient(), deferred.popleft())
    for batch in range(config.micro_batches - ranks):  # steady state; the first chunk's forwards end first
        if batch < config.micro_batches - 2 * ranks + 1 + rank:
            yield down.forward()
        yield from (down.input_gradient(), deferred.popleft())
        yield from (up.forward(), up.input_gradient(), deferred.popleft())
    for _ in range(rank):  # cool-down of both
        yield from (down.input_gradient(), up.input_gradient())
    for _ in range(ranks - rank):  # cool-down of the first chunk
        yield from (down.input_gradient(), deferred.pop())
    yield from deferred


@schedule("dualpipe", mirrored)
def dualpipe(config: ScheduleConfig, rank: int) -> Iterator[Action]:
    """DeepSeek's DualPipe: half the micro-batches enter at each end, so every stage is held twice."""
    stages, half = mirrored(config, rank), config.micro_batches // 2
    return _dualpipe_phases(stages, (0, half) if stages[0] == rank else (half, 0), config.ranks // 2, half)


@schedule("dualpipe-v", v_shaped, chunks=2)
def dualpipe_v(config: ScheduleConfig, rank: int) -> Iterator[Action]:
    """DualPipe cut in half, so that every stage is held once."""
    return _dualpipe_phases(v_shaped(config, rank), (0, 0), config.ranks, config.micro_batches)


def _dualpipe_phases(
    stages: tuple[int, ...], first_batches: tuple[int, int], half: int, batches: int
) -> Iterator[Action]:
    """The eight steps of DualPipe's `step`. Each of the rank's two stages runs `batches` micro-batches."""
    deferred, outer, inner = deque[Action](), stages[0], half - 1 - stages[0]  # ranks on either side
    early, late = (_Chunk(stage, deferred, first) for stage, first in zip(stages, first_batches, strict=True))
    for _ in range(2 * inner):  # 1: warm-up of the early stage
        yield early.forward()
    for _ in range(outer + 1):  # 2: warm-up of both
        yield from (early.forward(), late.forward())
    for _ in range(inner):  # 3: the late stage's first backwards
        yield from (late.input_gradient(), deferred.popleft(), late.forward())
    for turn in range(batches - 2 * half + outer + 1):  # 4: steady state
        pair = early.forward(), late.backward()
        yield from [overlap(*pair)] if turn or inner else pair  # the middle rank starts without overlap
        yield overlap(late.forward(), early.backward())
    for _ in range(inner):  # 5: the late stage's last forwards
        yield from (late.backward(), overlap(late.forward(), early.backward()))
    for turn, chunk in enumerate([late, early] * (outer + 1)):  # 6: cool-down of both, half of it split
        yield chunk.backward() if turn <= outer else chunk.input_gradient()
    for _ in range(inner):  # 7: cool-down of the early stage
        yield from (deferred.popleft(), early.input_gradient())
    yield from deferred  # 8: the weight gradients that are left


class _Chunk:
    """One of a rank's stages, which hands out its passes in the order of their micro-batches."""

    def __init__(self, stage: int, deferred: deque[Action], first_batch: int = 0) -> None:
        self._stage, self._deferred = stage, deferred
        self._forwards, self._backwards = count(first_batch), count(first_batch)

    def forward(self) -> Action:
        return Action("F", self._stage, next(self._forwards))

    def backward(self) -> Action:
        return Action("B", self._stage, next(self._backwards))

    def input_gradient(self) -> Action:
        """The next backward's I. Its W joins the deferred ones."""
        batch = next(self._backwards)
        self._deferred.append(Action("W", self._stage, batch))
        return Action("I", self._stage, batch)
