"""Lists with a choice for each layer, turned into the shortest `model` keys that say the same."""

from collections.abc import Sequence

from sim.spec.resolve import Document


def dense_layer_keys(is_moe: Sequence[bool]) -> Document:
    """The keys of `model.moe` that name the dense layers. At least one layer must have experts."""
    leading = is_moe.index(True)
    later = [layer for layer in range(leading, len(is_moe)) if not is_moe[layer]]
    return {key: value for key, value in {"dense_layers": leading, "dense_at": later}.items() if value}


def window_section(size: int, is_windowed: Sequence[bool]) -> Document | None:
    """The `model.window` section for a window of `size` tokens; None if no layer has a window."""
    full = [layer for layer, windowed in enumerate(is_windowed) if not windowed]
    if len(full) == len(is_windowed):
        return None
    if not full:
        return {"size": size}
    if full == list(range(full[0], len(is_windowed), full[0] + 1)):
        return {"size": size, "full_every": full[0] + 1}
    return {"size": size, "full_at": full}


def shortest_cycle(choices: Sequence[str]) -> list[str]:
    """The shortest list that gives these choices when it repeats at least twice; or else all of them."""
    periods = (n for n in range(1, len(choices) // 2 + 1) if choices[n:] == choices[:-n])
    return list(choices[: next(periods, None)])
