"""The rows of the table of obstacles for mixers, hybrid models and residuals."""

import itertools

from sim.formats.megatron.index_sharing import sharing_of
from sim.formats.megatron.job import Job
from sim.formats.megatron.rule import Rule


def _full_layers_differ(job: Job) -> bool:
    model, window = job.model, job.model.window
    return window is not None and (
        window.full_keys_as_values
        or window.full_head_dim not in (None, model.head_dim)
        or window.full_kv_heads not in (None, model.kv_heads)
    )


def _refuses_hyper_connections(job: Job) -> bool:
    return bool(job.model.mtp_layers) or job.layout.pp > 1 or job.training.recompute == "full"


def _uneven_value_heads(job: Job) -> bool:
    return (net := job.model.delta_net) is not None and net.value_heads % net.key_heads != 0


def _uneven_mamba_groups(job: Job) -> bool:
    if not (mamba := job.model.mamba):
        return False
    fewer, more = sorted((mamba.groups, job.layout.tp * job.layout.cp))
    return bool(mamba.heads % mamba.groups or more % fewer)


def _unaligned_mamba(job: Job) -> bool:
    if not (job.fp8 and (mamba := job.model.mamba)):
        return False
    return (2 * mamba.heads * mamba.head_dim + 2 * mamba.groups * mamba.state + mamba.heads) % 16 != 0


def _shares_across_stages(job: Job) -> bool:
    if not job.sparse:
        return False
    mixers = (job.model.layer_spec(layer).mixer for layer in range(job.model.layers))
    stages = [list(itertools.islice(mixers, count)) for count in job.scenario.stage_layers]
    return any(
        "sparse-shared" in stage and "sparse" not in stage[: stage.index("sparse-shared")] for stage in stages
    )


# fmt: off
LAYER_RULES = (
    # What Megatron lacks
    Rule("kda", "no_flag", "model.kda", "Megatron has no KDA; the flags give attention in its place",
         lambda job: job.model.kda),
    Rule("compressed", "no_flag", "model.compressed",
         "Megatron has no compressed attention; the flags give plain attention",
         lambda job: job.model.compressed),
    Rule("attention_residuals", "no_flag", "model.attention_residual_block",
         "the flags give a plain residual", lambda job: job.model.attention_residual_block),
    Rule("full_layer_heads", "no_flag", "model.window", "the flags give every layer the same heads",
         _full_layers_differ),
    Rule("branch_norms", "no_flag", "model.moe.branch_norms",
         "the flags give shared and routed experts one norm", lambda job: job.moe and job.moe.branch_norms),

    # Around the mixers
    Rule("gated_mla", "refused", "model.attention_gate", "MLA cannot have a gate",
         lambda job: job.model.attention_gate and job.model.mla),
    Rule("mla_no_rope", "no_flag", "model.no_rope", "Megatron's MLA always has a rotary step",
         lambda job: job.model.no_rope and job.model.mla),
    Rule("hyper_connections_excluded", "refused", "model.hyper_connections",
         "they exclude a pipeline, MTP and recompute: full",
         lambda job: job.model.hyper_connections > 1 and _refuses_hyper_connections(job)),
    Rule("hyper_connections", "fails", "model.hyper_connections",
         "they need a --spec of your own with HyperConnectionTransformerLayer, which takes no experts",
         lambda job: job.model.hyper_connections > 1 and not _refuses_hyper_connections(job)),
    Rule("latent_shared_overlap", "fails", "software.overlap", "shared_expert excludes model.moe.latent",
         lambda job: job.moe and job.moe.latent and job.hides("shared_expert")),
    Rule("local_layers", "fails", "software",
         "other mixers, hybrid models and latent experts need TransformerEngine; use megatron-core",
         lambda job: job.local
         and (job.hybrid or job.sparse or job.model.delta_net or (job.moe and job.moe.latent))),

    # Linear mixers and hybrid models
    Rule("delta_net_heads", "refused", "model.delta_net", "key_heads must divide value_heads",
         lambda job: not job.hybrid and _uneven_value_heads(job)),
    Rule("hybrid_delta_net_heads", "fails", "model.delta_net", "key_heads must divide value_heads",
         lambda job: job.hybrid and _uneven_value_heads(job)),
    Rule("delta_net_mtp", "no_flag", "model.mtp_layers",
         "an MTP layer has the last layer's mixer, here a delta net; end with attention",
         lambda job: job.model.mtp_layers and not job.hybrid and job.mixers[-1] == "delta-net"
         and "attention" in job.mixers),
    Rule("recomputed_scan", "no_flag", "training.recompute",
         "core_attn does not reach a linear mixer's convolution and scan",
         lambda job: "core_attn" in job.recomputed and job.linear),
    Rule("mamba_conv", "no_flag", "model.mamba.conv", "Megatron's is 4 wide",
         lambda job: job.model.mamba and job.model.mamba.conv != 4),
    Rule("mamba_groups", "fails", "model.mamba.groups",
         "they must divide the heads, and divide tp x cp or be a multiple of it", _uneven_mamba_groups),
    Rule("mamba_fp8", "fails", "model.mamba", "in fp8, 16 must divide the width of its input projection",
         _unaligned_mamba),
    Rule("hybrid_halves", "no_flag", "model.mixers",
         "a hybrid pattern makes two layers of a mixer and its FFN; write them so, with none",
         lambda job: job.hybrid and len(job.mixers) > job.model.layers),
    Rule("hybrid_ep_overlap", "fails", "software.overlap", "ep excludes a hybrid model",
         lambda job: job.hybrid and job.hides("ep")),

    # Sparse attention
    Rule("sparse_without_mla", "no_flag", "model.mixers",
         "Megatron's sparse attention needs MLA; the flags give plain attention",
         lambda job: "sparse" in job.model.mixers and not job.model.mla),
    Rule("sparse_blocks", "no_flag", "model.indexer.block", "Megatron's indexer chooses single keys",
         lambda job: job.sparse and job.model.indexer and job.model.indexer.block > 1),
    Rule("sparse_biases", "refused", "model.ffn_bias", "sparse attention excludes biases",
         lambda job: job.sparse and job.model.ffn_bias),
    Rule("sparse_rope_fusion", "no_flag", "software.fused",
         "sparse attention has no fused rotary kernel; leave out rope",
         lambda job: job.sparse and job.model.rotary and job.software.fuses("rope")),
    Rule("sparse_cp", "no_flag", "layout.cp_mode", "beside sparse layers, all attention takes allgather",
         lambda job: job.sparse and "attention" in job.mixers and job.layout.cp > 1
         and job.layout.cp_mode != "allgather"),
    Rule("index_sharing", "no_flag", "model.mixers",
         "after the leading layers, indexers must come at one interval; the flags give every layer its own",
         lambda job: job.sparse and sharing_of(job.mixers) is None),
    Rule("index_across_stages", "fails", "layout.stage_layers",
         "a sparse-shared layer must be in the stage of its indexer", _shares_across_stages),
)
# fmt: on
