"""The shipped schedules. Each is a generator of one rank's actions."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sim.orders.action import Action, Kind, Order, Pass


class Pipeline(NamedTuple):
    ranks: int
    micro_batches: int
    chunks: int = 1
    paired: bool = False  # Megatron's combined 1F1B


Generator = Callable[[Pipeline, int], Iterator[Action]]


class Schedule(NamedTuple):
    actions: Generator  # of one rank
    chunks: int | None  # the model's stages over the ranks; None if `layout.vpp` says
    joins_ends: bool  # whether the first stage and the last share a rank


SCHEDULES: dict[str, Schedule] = {}


def schedule(name: str, chunks: int | None = 1, joins_ends: bool = False) -> Callable[[Generator], Generator]:
    """Makes the generator a choice for `layout.schedule`."""

    def register(actions: Generator) -> Generator:
        SCHEDULES[name] = Schedule(actions, chunks, joins_ends)
        return actions

    return register


def generate(name: str, pipeline: Pipeline) -> Order:
    return [list(SCHEDULES[name].actions(pipeline, rank)) for rank in range(pipeline.ranks)]


@schedule("gpipe")
def gpipe(pipeline: Pipeline, rank: int) -> Iterator[Action]:
    kinds: tuple[Kind, ...] = ("F", "B")
    return ((Pass(rank, kind, batch),) for kind in kinds for batch in range(pipeline.micro_batches))


@schedule("looped-bfs", chunks=None)
def looped_bfs(pipeline: Pipeline, rank: int) -> Iterator[Action]:
    """Breadth first (Lamy-Poirier, arXiv 2211.05953): all micro-batches pass one chunk before the next."""
    stages = range(rank, pipeline.chunks * pipeline.ranks, pipeline.ranks)
    batches = range(pipeline.micro_batches)
    yield from ((Pass(stage, "F", batch),) for stage in stages for batch in batches)
    yield from ((Pass(stage, "B", batch),) for stage in reversed(stages) for batch in reversed(batches))


@schedule("interleaved", chunks=None)
@schedule("1f1b")
def one_f_one_b(pipeline: Pipeline, rank: int) -> Iterator[Action]:
    """Plain or interleaved: micro-batches go through each chunk in groups of `ranks`."""
    ranks, batches, chunks, paired = pipeline
    groups = [range(first, min(first + ranks, batches)) for first in range(0, batches, ranks)]
    visits = [(chunk, batch) for group in groups for chunk in range(chunks) for batch in group]
    forwards = [Pass(chunk * ranks + rank, "F", batch) for chunk, batch in visits]
    backwards = [Pass((chunks - 1 - chunk) * ranks + rank, "B", batch) for chunk, batch in visits]
    later = ranks - 1 - rank
    # A pair's halves must not depend on each other, which takes one more forward.
    warm_up = 2 * later + (chunks - 1) * ranks + paired if chunks > 1 or paired else later
    yield from zip(forwards[:warm_up])
    steady = list(zip(forwards[warm_up:], backwards, strict=False))
    for pair in steady:
        yield from [pair] if paired else zip(pair)
    yield from zip(backwards[len(steady) :])


@schedule("zb-h1")
def zb_h1(pipeline: Pipeline, rank: int) -> Iterator[Action]:
    """1F1B with split backwards; each weight gradient comes `rank` micro-batches late."""
    chunk = _Chunks((rank,))
    for (each,) in one_f_one_b(pipeline._replace(paired=False), rank):
        yield (chunk.forward(0),) if each.kind == "F" else (chunk.backward(0, split=True),)
        if len(chunk.deferred) > rank:
            yield (chunk.weights(),)
    yield from zip(chunk.deferred)


@schedule("zb-v", chunks=2, joins_ends=True)
def zb_v(pipeline: Pipeline, rank: int) -> Iterator[Action]:
    """Made for at least 2 x ranks - 1 micro-batches; with fewer, the missing ones are left out."""
    ranks, batches = pipeline.ranks, max(pipeline.micro_batches, 2 * pipeline.ranks - 1)
    chunks = _Chunks((rank, 2 * ranks - 1 - rank))
    phases = [
        (2 * (ranks - rank) - 1, "F0"),
        (rank, "F1 F0"),
        (ranks - rank, "F1 I1 W"),
        (batches - 2 * ranks + 1 + rank, "F0 I0 W F1 I1 W"),
        (ranks - 1 - rank, "I0 W F1 I1 W"),
        (rank, "I0 I1"),
        (ranks - rank, "I0 w"),
        (2 * rank, "W"),
    ]
    return (action for action in chunks.play(phases) if action[0].micro_batch < pipeline.micro_batches)


@schedule("dualpipe", joins_ends=True)
def dualpipe(pipeline: Pipeline, rank: int) -> Iterator[Action]:
    """Half the micro-batches enter at each end, so every stage is held twice."""
    mirror, half = pipeline.ranks - 1 - rank, pipeline.micro_batches // 2
    depth = min(rank, mirror)
    chunks = _Chunks((depth, max(rank, mirror)), first_batches=(0, half) if rank < mirror else (half, 0))
    return chunks.play(_dual_phases(pipeline.ranks // 2, depth, half))


@schedule("dualpipe-v", chunks=2, joins_ends=True)
def dualpipe_v(pipeline: Pipeline, rank: int) -> Iterator[Action]:
    chunks = _Chunks((rank, 2 * pipeline.ranks - 1 - rank))
    return chunks.play(_dual_phases(pipeline.ranks, rank, pipeline.micro_batches))


def _dual_phases(half: int, depth: int, batches: int) -> list[tuple[int, str]]:
    inner = half - 1 - depth
    last = ["B1", "B0"] * (depth + 1)
    last[depth + 1 :] = [word.replace("B", "I") for word in last[depth + 1 :]]
    return [
        (2 * inner, "F0"),
        (depth + 1, "F0 F1"),
        (inner, "I1 W F1"),
        (1, "F0&B1 F1&B0" if inner else "F0 B1 F1&B0"),
        (batches - 2 * half + depth, "F0&B1 F1&B0"),
        (inner, "B1 F1&B0"),
        (1, " ".join(last)),
        (inner, "W I0"),
        (depth + 1, "W"),
    ]


class _Chunks:
    """A rank's stages, each handing out its micro-batches in order."""

    def __init__(self, stages: tuple[int, ...], first_batches: tuple[int, ...] = (0, 0)) -> None:
        self._stages = stages
        self._next = {"F": list(first_batches), "B": list(first_batches)}
        self.deferred: deque[Pass] = deque()

    def play(self, phases: list[tuple[int, str]]) -> Iterator[Action]:
        """Words are a kind and a chunk. `W` is the oldest deferred weight gradient and `w` the newest."""
        for repeats, words in phases:
            for word in words.split() * repeats:
                yield tuple(map(self._pass, word.split("&")))

    def forward(self, chunk: int) -> Pass:
        return self._take(chunk, "F")

    def backward(self, chunk: int, split: bool) -> Pass:
        each = self._take(chunk, "B")
        if split:
            self.deferred.append(each._replace(kind="W"))
        return each._replace(kind="I") if split else each

    def weights(self) -> Pass:
        return self.deferred.popleft()

    def _pass(self, word: str) -> Pass:
        if word in "Ww":
            return self.weights() if word == "W" else self.deferred.pop()
        return self.forward(int(word[1])) if word[0] == "F" else self.backward(int(word[1]), word[0] == "I")

    def _take(self, chunk: int, kind: Kind) -> Pass:
        self._next[kind][chunk] += 1
        return Pass(self._stages[chunk], kind, self._next[kind][chunk] - 1)
