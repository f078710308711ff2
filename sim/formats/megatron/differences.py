"""Where the exported job runs as simulated, but learns differently from what the scenario describes."""

from collections.abc import Iterator

from sim.formats.megatron.job import Job
from sim.formats.megatron.mixer_flags import INDEXER_LOSS_COEFF
from sim.spec.model import Moe

# What Megatron-LM d98e8a6 keeps whatever its flags say.
_MLA_YARN = {"original_positions": 4096, "beta_fast": 32, "beta_slow": 1, "truncate": True}
_LLAMA3 = {"factor": 8, "original_positions": 8192, "low_freq_factor": 1, "high_freq_factor": 4}


def differences(job: Job, benchmark: bool) -> Iterator[str]:
    """A sentence for each, to be read before training."""
    if features := job.model.other_features + job.model.left_out:
        yield f"The model also has what these flags leave out: {'; '.join(features)}."
    if job.model.rotary:
        yield from _of_rope(job)
    if job.sparse:
        yield f"The indexer's loss has the weight {INDEXER_LOSS_COEFF}; see --dsa-indexer-loss-coeff."
    if job.training.documents:
        yield "training.documents: the data loader masks between your own documents, whatever their lengths."
    if job.moe:
        yield from _of_router(job.moe)
        yield from _of_load(job, job.moe, benchmark)
    elif benchmark:
        yield "The model is dense, so --benchmark has nothing to act on."


def _of_rope(job: Job) -> Iterator[str]:
    rope, mla = job.model.rope, job.model.mla
    if mla and (rope.scaling in ("linear", "llama3") or rope.percent < 1):
        yield "model.rope: under MLA, Megatron scales only by YaRN, and turns all of qk_rope_head_dim."
    elif rope.scaling == "linear" and not (rope.factor or 1.0).is_integer():
        yield f"model.rope.factor: Megatron takes a whole number, so {rope.factor:g} is rounded up."
    elif rope.scaling == "llama3" or mla:
        for key, kept in (_MLA_YARN if mla else _LLAMA3).items():
            if (asked := getattr(rope, key)) not in (None, kept):
                yield f"model.rope.{key}: {job.program} keeps {kept:g}, not {asked:g}; no flag reaches it."


def _of_router(moe: Moe) -> Iterator[str]:
    if moe.top_k == 1 and moe.normalize_top_k:
        yield "model.moe.normalize_top_k: with top_k = 1, Megatron weighs the expert by its score, not by 1."
    if moe.top_k > 1 and not moe.normalize_top_k and moe.score_function != "softmax":
        yield f"model.moe.normalize_top_k: Megatron always normalises {moe.score_function} scores."


def _of_load(job: Job, moe: Moe, benchmark: bool) -> Iterator[str]:
    if benchmark:
        yield "These flags route at random, for benchmarks only. To train, export without --benchmark."
        if job.routing.load not in ("balanced", "uniform"):
            yield f"The benchmark's load is even, where the scenario's is {job.routing.load}."
        return
    if job.routing.load == "balanced":
        yield "routing.load is balanced, but a real router's is not. --benchmark forces it, to time a step."
    if not (moe.expert_bias or moe.aux_loss_coeff):
        yield "Nothing balances the router; set model.moe.aux_loss_coeff, such as 0.01, before training."
