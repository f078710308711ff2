"""The mixer of each layer and its sizes, as Megatron's flags."""

from sim.formats.megatron import hybrid, patterns
from sim.formats.megatron.flags import FlagValues
from sim.formats.megatron.index_sharing import Sharing, sharing_of
from sim.formats.megatron.job import Job
from sim.formats.megatron.mixer_keys import DELTA_NET_FLAGS, INDEXER_FLAGS, MAMBA_FLAGS, VARIANT

INDEXER_LOSS_COEFF = 0.01  # no key holds it, and without one the indexer does not learn


def mixer_flags(job: Job) -> FlagValues:
    """The flags for all but plain attention."""
    model = job.model
    values = _kinds(job) | {"attention-output-gate": model.attention_gate}
    for sizes, table in (
        (model.delta_net, DELTA_NET_FLAGS),
        (model.mamba, MAMBA_FLAGS),
        (job.sparse and model.indexer, INDEXER_FLAGS),
    ):
        if sizes:
            values |= {flag: getattr(sizes, key) for key, (flag, _) in table.items()}
    return values | (_indexer(job) if job.sparse else {})


def _kinds(job: Job) -> FlagValues:
    if job.hybrid:
        pattern = hybrid.write_pattern(job.model, job.scenario.stage_layers)
        return {hybrid.PATTERN: pattern, "spec": hybrid.SPEC}
    if not job.model.delta_net:
        return {VARIANT: "dsa" if job.sparse else None}
    linear = [mixer == "delta-net" for mixer in job.mixers]
    period = [*linear, False].index(False) + 1
    regular = linear == [(layer + 1) % period != 0 for layer in range(len(linear))]
    return {VARIANT: "gdn", "linear-attention-freq": period if regular else patterns.write_layer_list(linear)}


def _indexer(job: Job) -> FlagValues:
    sharing = sharing_of(job.mixers) or Sharing()
    return {
        "dsa-indexer-topk-freq": sharing.period if sharing.period > 1 else None,
        "dsa-indexer-skip-topk-offset": sharing.offset or None,
        "dsa-indexer-loss-coeff": INDEXER_LOSS_COEFF,
        "dsa-indexer-use-sparse-loss": True,
        "dsa-kernel-backend": "tilelang",  # the default computes all scores in PyTorch
    }
