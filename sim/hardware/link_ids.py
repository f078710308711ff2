"""A link's number holds its owner, tier and port, so that moving to other ranks is one addition.

The owner is a rank, or the first rank under a switch.
"""

from typing import TypeVar

from sim.spec.arrays import Ints

PORTS = 2**20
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
