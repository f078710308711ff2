"""Megatron's hybrid pattern: a letter for each layer, | between stages and / before each MTP layer."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from sim.formats.megatron.flags import Flags
from sim.spec import limits
from sim.spec.errors import ScenarioError
from sim.spec.model import Model

PATTERN = "hybrid-layer-pattern"
SPEC = ("megatron.core.models.hybrid.hybrid_layer_specs", "hybrid_stack_spec")
MIXER_OF = {"M": "mamba", "G": "delta-net", "*": "attention", "+": "attention", "D": "sparse"}
FFN_OF = {"-": "mlp", "E": "moe"}
LATENT_LETTERS = {"+", "D"}  # either switches MLA on


class Pattern(NamedTuple):
    """The letters of each stage, and of each MTP layer."""

    stages: list[str]
    mtp: list[str]

    @property
    def layers(self) -> str:
        """A letter for each layer, without the MTP layers."""
        return "".join(self.stages)


def has_pattern(flags: Flags) -> bool:
    """Whether the flags describe a hybrid model."""
    return flags.on(PATTERN, "hybrid-override-pattern")


def read_pattern(flags: Flags) -> Pattern:
    """The pattern of a hybrid model's flags."""
    name = PATTERN if flags.on(PATTERN) else "hybrid-override-pattern"
    main, *mtp = flags.text(name).split("/")
    if not mtp and flags.on("mtp-hybrid-override-pattern"):
        depth = min(flags.count("mtp-num-layers", 0, least=0), limits.LAYERS)
        mtp = [flags.text("mtp-hybrid-override-pattern")] * depth
    pattern = Pattern(main.split("|"), mtp if any(mtp) else [])
    if not 0 < len(pattern.layers) <= limits.LAYERS:
        raise ScenarioError(f"--{name} has {len(pattern.layers):,} layers; give 1 to {limits.LAYERS:,}")
    if len(set(pattern.mtp)) > 1:
        raise ScenarioError(f"--{name} has unlike MTP layers; Megatron refuses that too")
    letters = set(pattern.layers + "".join(pattern.mtp[:1]))
    if strange := letters.difference(MIXER_OF, FFN_OF):
        raise ScenarioError(f"--{name} has '{min(strange)}'; use {' '.join([*MIXER_OF, *FFN_OF])}")
    if "*" in letters and letters & LATENT_LETTERS:
        raise ScenarioError(f"--{name} has * beside + or D; a model has MLA in all its attention or in none")
    return pattern


def letters_of(model: Model, layer: int) -> str:
    """A layer's letters: two if it has both a mixer and an FFN. A mixer that Megatron lacks is attention."""
    mixer, ffn = model.layer_spec(layer)[:2]
    known = {"mamba": "M", "delta-net": "G", "none": "", "mlp": "-", "moe": "E"}
    latent = "D" if mixer.startswith("sparse") else "+"
    return known.get(mixer, latent if model.mla else "*") + known[ffn]


def write_pattern(model: Model, stage_layers: Sequence[int]) -> str:
    """The pattern of a model with these layers in each stage."""
    letters = (letters_of(model, layer) for layer in range(model.layers))
    stages = ["".join(itertools.islice(letters, count)) for count in stage_layers]
    return "/".join(["|".join(stages), *[letters_of(model, model.layers)] * model.mtp_layers])
