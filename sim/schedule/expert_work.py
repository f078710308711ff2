"""One cohort's expert loads, as seconds for each rank and sizes for each exchange.

Arrays are [micro-batch or 1, seat]; a seat is an expert group's EP position, which etp ranks share.
"""

import numpy as np

from sim.hardware.expert_cost import ExpertCost, Rows
from sim.routing.loads import LayerLoad, Loads
from sim.spec.arrays import Floats, Ints


class ExpertWork:
    def __init__(self, loads: Loads, groups: list[int]) -> None:
        self._loads, self._groups = loads, groups
        self.layers_differ = loads.layers_differ
        self._ep = loads.scenario.layout.ep
        self._one_each = np.ones(loads.scenario.local_experts)
        self._drawn: dict[int, list[LayerLoad]] = {}
        self._received: dict[int, Floats] = {}
        self._rows: dict[int, Rows] = {}
        self._seconds: dict[tuple[ExpertCost, int], Floats] = {}
        self._sent: dict[tuple[int, tuple[int, ...] | None], Floats] = {}

    def source_of(self, layer: int) -> int:
        """The layer whose loads these are; where all are alike, one serves."""
        return layer if self.layers_differ else self._loads.scenario.model.layers

    def received_rows(self, layer: int) -> Floats:
        if layer not in self._received:
            self._received[layer] = self._by_seat(self.rows(layer))
        return self._received[layer]

    def loads(self, layer: int) -> list[LayerLoad]:
        if layer not in self._drawn:
            drawn = {group: self._loads.of(layer, group) for group in set(self._groups)}
            self._drawn[layer] = [drawn[group] for group in self._groups]
        return self._drawn[layer]

    def rows(self, layer: int) -> Floats:
        """[micro-batch or 1, group and slot]."""
        return self._joined([load.rows for load in self.loads(layer)])

    def seconds(self, cost: ExpertCost, layer: int) -> Floats:
        if layer not in self._rows:
            self._rows[layer] = Rows(self.rows(layer))
        if (cost, layer) not in self._seconds:
            self._seconds[cost, layer] = self._by_seat(cost(self._rows[layer]))
        return self._seconds[cost, layer]

    def sent_rows(self, layer: int, parts: tuple[int, ...] | None) -> Floats:
        """[micro-batch or 1, group, sender or 1, rank then node], as `collectives.dispatch` takes them."""

        def of_group(load: LayerLoad) -> Floats:
            if parts is None:
                return self._by_seat(load.sent)
            starts: list[Ints] = [np.arange(self._ep), np.searchsorted(parts, np.arange(parts[-1] + 1))]
            return np.concatenate(self._loads.reaching(load, starts), axis=2)

        if (layer, parts) not in self._sent:
            self._sent[layer, parts] = np.stack([of_group(load) for load in self.loads(layer)], axis=1)
        return self._sent[layer, parts]

    def _by_seat(self, by_slot: Floats) -> Floats:
        summed = by_slot.reshape(-1, len(self._one_each)) @ self._one_each
        return summed.reshape(*by_slot.shape[:-1], -1)

    @staticmethod
    def _joined(by_group: list[Floats]) -> Floats:
        return by_group[0] if len(by_group) == 1 else np.concatenate(by_group, axis=1)
