"""A link's number holds its owner, tier and port, so that moving to other ranks is one addition.

The owner is a rank, or the first rank under a switch.
"""

from typing import TypeVar

import numpy as np

from sim.spec.arrays import Ints

PORT_BITS = 20
PORTS = 1 << PORT_BITS
OWNER_STRIDE = 4 * PORTS
Number = TypeVar("Number", int, Ints)


def link_id(tier: int, owner: Number, port: Number) -> Number:
    return owner * OWNER_STRIDE + tier * PORTS + port


def owner_of(link: Number) -> Number:
    return link // OWNER_STRIDE


def tier_of(link: Number) -> Number:
    return link % OWNER_STRIDE // PORTS


def port_of(link: Number) -> Number:
    return link % PORTS


def distinct(links: Ints) -> tuple[Ints, Ints]:
    """As np.unique with its inverse. Counting beats sorting where the links lie close together."""
    groups, ports = links >> PORT_BITS, links & (PORTS - 1)  # a group is an owner's tier
    first, width = groups.min(initial=2**62), ports.max(initial=0) + 1
    cells = (groups - first) * width + ports
    if not len(links) or cells.max() > 8 * len(links):
        return np.unique(links, return_inverse=True)
    used = np.bincount(cells) > 0
    group, port = np.divmod(np.flatnonzero(used), width)
    return (group + first) * PORTS + port, (np.cumsum(used) - 1)[cells]
