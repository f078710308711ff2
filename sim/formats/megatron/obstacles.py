"""The table of what Megatron-LM d98e8a6 cannot run as a scenario has it."""

from collections.abc import Callable, Iterator

from sim.formats.megatron.job import PROFILES, Job
from sim.formats.megatron.job_keys import PP_BEFORE_DP, fusion_flags, software_preset
from sim.formats.megatron.layer_obstacles import LAYER_RULES
from sim.formats.megatron.recipe_obstacles import RECIPE_RULES
from sim.formats.megatron.rule import Rule
from sim.spec.layout import MEGATRON_ORDER
from sim.spec.scenario import Scenario

DEEPEP_RANKS = (2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 144, 160)  # those that DeepEP dd758ca is tuned for
_PRECISION_AWARE = ("adamw-bf16", "adamw-8bit")


def _differs_from_preset(key: str) -> Callable[[Job], bool]:
    return lambda job: (
        job.software.name in PROFILES
        and (getattr(job.software, key) != software_preset(job.software.name)[key])
    )


def _fixed_fusions_differ(job: Job) -> bool:
    if job.software.name not in PROFILES:
        return False
    changed = set(software_preset(job.software.name)["fused"]) ^ set(job.software.fused)
    return not changed <= fusion_flags(job.model.gated).keys()


def _framework_differs(job: Job) -> bool:
    return job.software.name in PROFILES and job.software.framework != (
        "megatron" if job.fsdp else software_preset(job.software.name)["framework"]
    )


def _recomputes_dropout_in_graph(job: Job) -> bool:
    graphed = {"core_attn": "attn", "mlp": "mlp", "moe": "moe"}
    return job.model.dropout and any(
        module in job.recomputed and (job.full_graph or graph in job.graphs)
        for module, graph in graphed.items()
    )


# fmt: off
RULES = (
    # The model
    Rule("four_norms", "no_flag", "model.norms_per_layer", "the flags give two norms a layer",
         lambda job: job.model.norms_per_layer != 2),
    Rule("chunked_window", "no_flag", "model.window.chunked", "the flags give a sliding window",
         lambda job: job.model.window and job.model.window.chunked),
    Rule("some_biases", "no_flag", "model",
         "one flag gives QKV, output and FFN biases together; only QKV biases can stand alone",
         lambda job: job.model.output_bias != job.model.ffn_bias or job.model.ffn_bias > job.model.qkv_bias),
    Rule("mla_qk_norm", "no_flag", "model.qk_norm", "under MLA the flag stands for the latent norms",
         lambda job: job.model.mla and job.model.qk_norm),
    Rule("mtp_positions", "refused", "model.mtp_layers", "MTP excludes a position table, or YaRN outside MLA",
         lambda job: job.model.mtp_layers and (job.model.position_embeddings or job.yarn_positions)),
    Rule("short_position_table", "refused", "training.seq_len",
         "the position table has only {job.model.position_embeddings} rows",
         lambda job: 0 < job.model.position_embeddings < job.training.seq_len),
    Rule("softmax_expert_bias", "refused", "model.moe.expert_bias", "it excludes softmax scores",
         lambda job: job.moe and job.moe.expert_bias and job.moe.score_function == "softmax"),
    Rule("shared_expert_biases", "fails", "model.ffn_bias", "shared experts cannot have biases",
         lambda job: job.has_shared_experts and job.model.ffn_bias),
    Rule("placement", "no_flag", "routing.placement", "Megatron places experts in order",
         lambda job: job.moe and job.routing.placement != "contiguous"),
    Rule("redundant_experts", "no_flag", "routing.redundant_experts", "Megatron has no redundant experts",
         lambda job: job.moe and job.routing.redundant_experts),
    Rule("tpu", "fails", "cluster.device", "Megatron does not run on a TPU",
         lambda job: job.scenario.cluster.device.name.startswith("tpu-")),

    *LAYER_RULES,
    *RECIPE_RULES,

    # Tensor, context and pipeline parallelism
    Rule("vocab_split", "fails", "model.vocab",
         "tp = {job.layout.tp} does not divide {job.model.vocab}; pad the vocabulary",
         lambda job: job.model.vocab % job.layout.tp),
    Rule("ffn_split", "fails", "layout.tp", "it must divide the widths of the FFN and the shared experts",
         lambda job: (job.has_dense_layers and (job.model.ffn_hidden or 0) % job.layout.tp)
         or (job.moe and job.moe.shared_hidden % job.layout.tp)),
    Rule("expert_biases_split", "refused", "layout.etp", "experts with biases need etp = 1",
         lambda job: job.moe and job.model.ffn_bias and job.layout.etp > 1),
    Rule("partition_activations", "refused", "layout.partition_activations",
         "Megatron needs tp > 1 and no sequence parallelism for it",
         lambda job: job.layout.partition_activations
         and (job.layout.sequence_parallel or job.layout.tp == 1)),
    Rule("cp_attention", "fails", "layout.cp", "it needs flash attention, from TransformerEngine",
         lambda job: job.layout.cp > 1 and (job.local or job.software.attention == "naive")),
    Rule("cp_ring_window", "fails", "layout.cp_mode", "a sliding window needs alltoall or allgather",
         lambda job: job.layout.cp > 1 and job.layout.cp_mode == "ring" and job.model.window),
    Rule("cp_kv_heads", "fails", "layout.cp_mode", "alltoall needs tp x cp to divide the KV heads; use ring",
         lambda job: job.layout.cp > 1 and job.layout.cp_mode == "alltoall" and not job.model.mla
         and job.model.kv_heads % (job.layout.tp * job.layout.cp)),
    Rule("schedule", "no_flag", "layout.schedule",
         "Megatron has 1f1b and interleaved, not {job.layout.schedule}",
         lambda job: job.layout.schedule not in ("1f1b", "interleaved")),
    Rule("interleaving_two_ranks", "refused", "software.overlap",
         "several stages a rank need a pipeline, and at pp = 2 the pp overlap; add it",
         lambda job: job.chunks > 1 and job.layout.pp < (2 if job.overlaps("pp") else 3)),
    Rule("order", "no_flag", "layout.order",
         f"Megatron has {MEGATRON_ORDER} and {PP_BEFORE_DP}, not {{job.layout.order}}",
         lambda job: job.layout.order not in (MEGATRON_ORDER, PP_BEFORE_DP)),

    # Sharding and the optimizer
    Rule("no_reshard", "no_flag", "layout.reshard_after_forward",
         "Megatron-FSDP always reshards, in a pipeline too; set it to true",
         lambda job: job.layout.zero == 3 and not job.layout.reshards_after_forward),
    Rule("prefetch_layers", "no_flag", "layout.prefetch_layers", "no flag sets it",
         lambda job: job.layout.zero == 3 and job.layout.prefetch_layers != 1),
    Rule("grad_dtype", "no_flag", "training.grad_dtype",
         "a {job.training.precision} run cannot keep {job.training.grad_dtype} gradients",
         lambda job: job.training.grad_dtype not in ("fp32", job.training.activation_dtype)),
    Rule("reduce_dtype", "no_flag", "training.reduce_dtype",
         "only Megatron-FSDP, at zero 2 or 3, reduces in another type than grad_dtype",
         lambda job: not job.fsdp and job.training.reduce_dtype not in (None, job.training.grad_dtype)),
    Rule("narrow_moments", "fails", "training.optimizer",
         "{job.training.optimizer} needs the distributed optimizer; set layout.zero = 1",
         lambda job: job.training.optimizer in _PRECISION_AWARE and job.layout.zero == 0),
    Rule("sharded_sgd", "fails", "training.optimizer",
         "the distributed optimizer takes only Adam; set layout.zero = 0",
         lambda job: job.training.optimizer == "sgd-momentum" and job.layout.zero),

    # Recomputation
    Rule("moe_act_ungrouped", "refused", "training.recompute", "moe_act needs experts with grouped_gemm",
         lambda job: "moe_act" in job.recomputed and not (job.moe and job.software.grouped_gemm)),
    Rule("mla_up_proj_without_mla", "refused", "training.recompute", "mla_up_proj needs a model with MLA",
         lambda job: "mla_up_proj" in job.recomputed and not job.model.mla),
    Rule("shared_experts_overlapped", "refused", "training.recompute",
         "shared_experts excludes the shared_expert overlap",
         lambda job: "shared_experts" in job.recomputed and job.hides("shared_expert")),

    # Overlap
    Rule("pp_overlap", "no_flag", "software.overlap", "pp needs interleaving",
         lambda job: job.overlaps("pp") and job.layout.pp > 1 and job.chunks == 1),
    Rule("tp_overlap", "refused", "software.overlap", "tp needs sequence parallelism",
         lambda job: job.hides("tp") and not job.layout.sequence_parallel),
    Rule("dp_param_overlap", "refused", "software.overlap", "dp_param needs dp_grad",
         lambda job: job.hides("dp_param") and not job.overlaps("dp_grad")),
    Rule("fsdp_overlap", "no_flag", "software.overlap",
         "Megatron-FSDP always has dp_grad, and at zero 3 dp_param too",
         lambda job: job.fsdp
         and not (job.overlaps("dp_grad") and (job.overlaps("dp_param") or job.layout.zero == 2))),
    Rule("ep_overlap_pipeline", "refused", "software.overlap", "ep needs interleaving when pp > 1",
         lambda job: job.hides("ep") and job.layout.pp > 1 and job.chunks == 1),
    Rule("ep_overlap_allgather", "refused", "software.overlap", "ep excludes the allgather dispatcher",
         lambda job: job.hides("ep") and job.dispatcher == "allgather"),
    Rule("ep_overlap_shared", "refused", "software.overlap", "ep excludes shared_expert",
         lambda job: job.hides("ep") and job.hides("shared_expert")),
    Rule("ep_overlap_recompute", "refused", "software.overlap", "ep excludes recomputing a layer or its moe",
         lambda job: job.hides("ep") and (job.training.recompute == "full" or "moe" in job.recomputed)),
    Rule("ep_overlap_fp32", "refused", "software.overlap", "ep excludes training in fp32",
         lambda job: job.hides("ep") and job.training.precision == "fp32"),
    Rule("ep_overlap_mtp", "refused", "software.overlap", "ep allows at most one MTP layer",
         lambda job: job.hides("ep") and job.model.mtp_layers > 1),
    Rule("ep_overlap_graphs", "refused", "software.cuda_graph_modules",
         "the ep overlap excludes graphs of mlp and moe; name only attn, moe_router and moe_preprocess",
         lambda job: job.hides("ep") and ("mlp" in job.graphs or "moe" in job.graphs)),
    Rule("ep_overlap_fsdp", "fails", "software.overlap",
         "under Megatron-FSDP, ep excludes interleaving and partial graphs",
         lambda job: job.hides("ep") and job.fsdp and (job.chunks > 1 or job.graphs)),
    Rule("shared_overlap_allgather", "refused", "software.overlap",
         "shared_expert excludes the allgather dispatcher",
         lambda job: job.hides("shared_expert") and job.dispatcher == "allgather"),

    # Dispatch
    Rule("deepep_pad", "refused", "routing.pad", "DeepEP takes no padded experts; use alltoall",
         lambda job: job.dispatcher == "deepep" and job.routing.pad),
    Rule("deepep_ranks", "fails", "software.dispatcher",
         f"DeepEP needs etp x ep to be one of {', '.join(map(str, DEEPEP_RANKS))}",
         lambda job: job.dispatcher == "deepep" and job.layout.etp * job.layout.ep not in DEEPEP_RANKS),
    Rule("deepep_dtype", "fails", "software.dispatcher", "DeepEP needs activations in bf16",
         lambda job: job.dispatcher == "deepep" and job.training.activation_dtype != "bf16"),
    Rule("fp8_dispatch", "refused", "software.dispatch_dtype",
         "Megatron dispatches in fp8 only with its ncclep backend; set it to null",
         lambda job: job.moe and job.software.dispatch_dtype == "fp8"),
    Rule("dispatch_dtype", "no_flag", "software.dispatch_dtype",
         "Megatron dispatches in the activations' type, not in {job.software.dispatch_dtype}",
         lambda job: job.moe
         and job.software.dispatch_dtype not in (None, "fp8", job.training.activation_dtype)),

    # CUDA graphs
    Rule("graphs_full_recompute", "refused", "software.cuda_graphs", "partial excludes recompute: full",
         lambda job: job.graphs and job.training.recompute == "full"),
    Rule("graphs_dropout", "refused", "software.cuda_graphs",
         "a graph cannot recompute a module in a model with dropout", _recomputes_dropout_in_graph),
    Rule("graphs_moe_and_router", "refused", "software.cuda_graph_modules",
         "moe holds moe_router already; name one of them",
         lambda job: "moe" in job.graphs and "moe_router" in job.graphs),
    Rule("graphs_one_expert", "refused", "software.cuda_graph_modules",
         "moe and moe_router need more than one expert",
         lambda job: job.moe and job.moe.experts == 1 and {"moe", "moe_router"} & set(job.graphs)),
    Rule("graphs_router_recomputed", "refused", "software.cuda_graph_modules",
         "moe_router excludes recomputing moe; name the modules without it",
         lambda job: "moe_router" in job.graphs and "moe" in job.recomputed),
    Rule("graphs_dropping", "refused", "software.cuda_graph_modules",
         "moe_preprocess excludes an unpadded capacity under alltoall; name the modules without it",
         lambda job: "moe_preprocess" in job.graphs and job.dispatcher == "alltoall"
         and job.routing.capacity_factor and not job.routing.pad),
    Rule("full_graph_dropless", "fails", "software.cuda_graphs",
         "full needs padded experts, or else HybridEP with a --moe-expert-rank-capacity-factor of your choice"
         " and --moe-use-grouped-tensor",
         lambda job: job.full_graph and job.moe and not job.routing.pad),

    # Kernels
    Rule("profile", "no_flag", "software", "the flags run as megatron-core, not as {job.software.name}",
         lambda job: job.software.name not in PROFILES),
    Rule("framework", "no_flag", "software.framework",
         "the flags shard as Megatron does, not as {job.software.framework}", _framework_differs),
    *(Rule(key, "no_flag", f"software.{key}", "no flag sets it", _differs_from_preset(key))
      for key in ("exact", "all_reduce", "async_tp_gradient", "scatter_pipeline_sends")),
    Rule("fixed_fusions", "no_flag", "software.fused", "no flag switches norm, cast or optimizer",
         _fixed_fusions_differ),
    Rule("yarn_fusion", "no_flag", "software.fused", "YaRN has a fused kernel only under MLA; leave out rope",
         lambda job: job.yarn_positions and job.software.fuses("rope")),
    Rule("grouped_biases", "fails", "software.fused",
         "grouped experts with biases exclude the residual fusion; leave it out",
         lambda job: job.moe and job.model.ffn_bias and job.software.grouped_gemm and not job.local
         and job.software.fuses("residual")),
    Rule("te_loss", "refused", "software.loss", "Megatron has switched te off; use native",
         lambda job: job.software.loss_kind == "te"),
    Rule("other_loss", "no_flag", "software.loss", "Megatron has unfused and native, not {job.software.loss}",
         lambda job: job.software.loss in ("eager", "compiled", "chunked")),
    Rule("fp8_activation_input", "no_flag", "software.fp8_activation_input",
         "no flag sets Megatron-Core's activation_func_fp8_input_store",
         lambda job: job.software.fp8_activation_input and job.quantized and job.moe),
    Rule("one_hot_dispatch", "no_flag", "software.one_hot_dispatch", "Megatron permutes the rows",
         lambda job: job.moe and job.software.one_hot_dispatch),
    Rule("fp32_flash", "no_flag", "software.attention", "flash needs 16 bits; use naive",
         lambda job: job.software.attention == "flash" and job.training.precision == "fp32"),

    # megatron-2022 runs as --transformer-impl local
    Rule("local_flash", "no_flag", "software.attention",
         "flash needs TransformerEngine; use naive, or megatron-core",
         lambda job: job.local and job.software.attention == "flash"),
    Rule("local_kernels", "no_flag", "software",
         "fp8, fp4, grouped_gemm and the tp overlap need TransformerEngine; use megatron-core",
         lambda job: job.local
         and (job.quantized or job.hides("tp") or (job.moe and job.software.grouped_gemm))),
    Rule("local_rms_norm", "fails", "layout.sequence_parallel",
         "with RMSNorm it needs TransformerEngine; use megatron-core",
         lambda job: job.local and job.model.norm == "rms" and job.layout.sequence_parallel
         and job.layout.tp > 1),
)
# fmt: on


def broken_rules(scenario: Scenario) -> Iterator[Rule]:
    """The rules that apply to a scenario, found one at a time. Nothing is simulated."""
    job = Job(scenario)
    return (rule for rule in RULES if rule.applies(job))


def obstacles(scenario: Scenario) -> list[str]:
    """A sentence for each setting that the flags leave out or that Megatron refuses."""
    job = Job(scenario)
    return [f"{rule.key}: {rule.reason.format(job=job)}." for rule in broken_rules(scenario)]
