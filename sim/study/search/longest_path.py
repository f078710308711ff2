"""The longest path through a pipeline order, if no action or send ever slows another."""

from collections.abc import Callable

import numpy as np

from sim.orders.action import Pass, input_of, output_of, reader_of
from sim.schedule.setting import Setting
from sim.spec.arrays import Floats

Durations = tuple[tuple[float, ...], ...]  # [position, action]


def last_ends(setting: Setting, send: Callable[[int, int], float], durations: Durations) -> Floats:
    """When each position has run its last action. `send` gives the seconds between two positions."""
    order, stages, position_of = setting.order, len(setting.stages), setting.position_of
    blocking = not setting.scenario.overlaps("pp")
    arrived: dict[Pass | None, float] = {None: 0.0}
    waiting: dict[Pass | None, int] = {}
    free, reached, ready = [0.0] * len(order), [0] * len(order), list(range(len(order)))
    while ready:
        position = ready.pop()
        for index in range(reached[position], len(order[position])):
            action = order[position][index]
            inputs = [input_of(each, stages) for each in action if each.kind != "W"]
            if absent := [needed for needed in inputs if needed not in arrived]:
                waiting[absent[0]], reached[position] = position, index
                break
            start = max(free[position], 0.0, *map(arrived.__getitem__, inputs))
            free[position] = end = start + durations[position][index]
            for each in action:
                output, target = output_of(each), position_of.get(reader_of(each), position)
                arrived[output] = arrival = end + send(position, target)
                if blocking:
                    free[position] = max(free[position], arrival)
                if output in waiting:
                    ready.append(waiting.pop(output))
    return np.array(free)
