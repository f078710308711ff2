"""Best first: the lead with the least floor gets a closer look, until only the engine can tell more."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import count

from sim.engine.runtime import lean_runtime
from sim.spec.errors import ScenarioError
from sim.study.search.board import Board
from sim.study.search.leads import Candidate, Lead
from sim.study.search.replica import FirstReplicas
from sim.study.search.screen import Screened


class Queue:
    @lean_runtime()
    def __init__(self, screened: Screened, board: Board) -> None:
        self._board, self._screened = board, screened.fastest_first()
        # Floor, ticket, lead, and a ZeRO stage's index once no closer look is left.
        self._heap: list[tuple[float, int, Lead, int | None]] = []
        self._tickets = count()
        self._replicas = cache(FirstReplicas)
        self._next = next(self._screened, None)
        for lead in screened.own:
            self._push(0.0, lead)

    def contenders(self) -> Iterator[Candidate]:
        while entry := self._pop():
            lead, index = entry
            if index is None:
                with lean_runtime(), suppress(ScenarioError):  # the engine would refuse it too
                    self._look_closer(lead)
            elif index not in self._open(lead):
                continue
            elif lead.tighten_at(index, self._replicas(lead.space)):
                self._push(lead.time[index], lead, index)
            else:
                yield lead.candidate(index)

    def _look_closer(self, lead: Lead) -> None:
        if self._open(lead) and not lead.tighten(self._replicas(lead.space)):
            for index in self._open(lead):
                self._push(lead.time[index], lead, index)
        elif indices := self._open(lead):
            self._push(lead.time[indices].min(), lead)

    def _open(self, lead: Lead) -> list[int]:
        return [
            index for index in lead.may_fit() if not self._board.beats(lead.time[index], lead.memory[index])
        ]

    def _push(self, time: float, lead: Lead, index: int | None = None) -> None:
        heapq.heappush(self._heap, (time, next(self._tickets), lead, index))

    def _pop(self) -> tuple[Lead, int | None] | None:
        if self._next and (not self._heap or self._next[0] < self._heap[0][0]):
            self._push(*self._next)
            self._next = next(self._screened, None)
        if not self._heap or self._board.beats(self._heap[0][0]):
            return None
        return heapq.heappop(self._heap)[2:]
