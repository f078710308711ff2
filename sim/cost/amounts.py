"""How much of a quantity each rank of a rank group has, in each layer and micro-batch.

Arrays are [micro-batch, column], with `World.columns`. If there are fewer micro-batches, they repeat.
"""

from abc import ABC, abstractmethod

import numpy as np

from sim.cost.kernel_table import Counts, KernelTable
from sim.hardware.kernel import Quantity
from sim.routing.loads import LayerLoad, Loads
from sim.spec.arrays import Floats, Ints


class Amounts(ABC):
    """The amounts of one quantity, and the kernel times that follow. Each layer is worked out once."""

    def __init__(self, quantity: Quantity, layers_differ: bool) -> None:
        self.layers_differ, self._each_slot = layers_differ, np.ones(quantity.slots)
        self._by_column: dict[int, Floats] = {}
        self._counts: dict[int, Counts] = {}
        self._seconds: dict[tuple[KernelTable, int], Floats] = {}

    @abstractmethod
    def draws(self, layer: int) -> list[Floats]:
        """[micro-batch, column and slot] for each of the process groups that have amounts of their own."""

    def source_of(self, layer: int) -> int:
        """The layer whose amounts this one has. If all are alike, one serves."""
        return layer if self.layers_differ else 0

    def by_slot(self, layer: int) -> Floats:
        """[micro-batch, column and slot]: the amounts."""
        draws = self.draws(self.source_of(layer))
        return draws[0] if len(draws) == 1 else np.concatenate(draws, axis=1)

    def by_column(self, layer: int) -> Floats:
        """The amounts, summed over each rank's slots."""
        if (layer := self.source_of(layer)) not in self._by_column:
            self._by_column[layer] = self._sum_slots(self.by_slot(layer))
        return self._by_column[layer]

    def seconds(self, table: KernelTable, layer: int) -> Floats:
        """The time of the table's kernels, summed over each rank's slots."""
        if (layer := self.source_of(layer)) not in self._counts:
            self._counts[layer] = Counts(self.by_slot(layer))
        if (table, layer) not in self._seconds:
            self._seconds[table, layer] = self._sum_slots(table(self._counts[layer]))
        return self._seconds[table, layer]

    def _sum_slots(self, by_slot: Floats) -> Floats:
        summed = by_slot.reshape(-1, len(self._each_slot)) @ self._each_slot
        return summed.reshape(*by_slot.shape[:-1], -1)


class ExpertRows(Amounts):
    """The rows that each expert receives, in the expert groups with these numbers."""

    def __init__(self, quantity: Quantity, loads: Loads, groups: list[int]) -> None:
        super().__init__(quantity, loads.layers_differ)
        self._loads, self._groups = loads, groups
        self._drawn: dict[int, list[LayerLoad]] = {}
        self._sent: dict[tuple[int, tuple[int, ...] | None], Floats] = {}

    def loads(self, layer: int) -> list[LayerLoad]:
        """Each expert group's load."""
        if (layer := self.source_of(layer)) not in self._drawn:
            drawn = {group: self._loads.of(layer, group) for group in set(self._groups)}
            self._drawn[layer] = [drawn[group] for group in self._groups]
        return self._drawn[layer]

    def draws(self, layer: int) -> list[Floats]:
        """[micro-batch, slot] for each expert group."""
        return [load.rows for load in self.loads(layer)]

    def sent(self, layer: int, nodes: tuple[int, ...] | None) -> Floats:
        """[micro-batch, expert group, sender or 1, EP rank then node]: the rows that a dispatch sends.

        With `nodes`, the node of each EP rank, a token goes once to each rank and node that it reaches.
        """

        def of_group(load: LayerLoad) -> Floats:
            if nodes is None:
                return self._sum_slots(load.sent)
            starts = [np.arange(len(nodes)), np.searchsorted(nodes, np.arange(nodes[-1] + 1))]
            return np.concatenate(self._loads.reaching(load, starts), axis=2)

        if (key := (self.source_of(layer), nodes)) not in self._sent:
            self._sent[key] = np.stack([of_group(load) for load in self.loads(layer)], axis=1)
        return self._sent[key]


class PackedKeys(Amounts):
    """The keys that a query sees on each rank, which follow the documents in its packs."""

    def __init__(self, quantity: Quantity, keys: Floats) -> None:
        super().__init__(quantity, layers_differ=False)
        self._keys = keys

    def draws(self, layer: int) -> list[Floats]:
        """[micro-batch, column]."""
        return [self._keys]


def in_micro_batches(by_micro_batch: Floats, batches: Ints) -> Floats:
    """The rows of an array for these micro-batches, or its one row if all are alike."""
    return by_micro_batch if len(by_micro_batch) == 1 else by_micro_batch.take(batches, axis=0, mode="wrap")
