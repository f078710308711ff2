"""The rows of the table of obstacles for precision, Muon, recomputation by tensor and offload."""

from sim.formats.megatron.job import Job
from sim.formats.megatron.recipe_keys import OFFLOADED_TENSORS, mtp_precision
from sim.formats.megatron.rule import Rule


def _part_differs(job: Job) -> bool:
    training = job.training
    of_layers = {training.precision, *["bf16"] * any(job.bf16_layers)}
    heads = ("bf16", "mxfp8") if training.precision == "mxfp8" else ("bf16",)
    return any(
        precision not in heads if part == "head" else of_layers != {precision}
        for part, precision in training.precision_of.items()
        if part != "mtp"
    )


def _mtp_differs(job: Job) -> bool:
    megatrons = mtp_precision(job.training.precision, job.hybrid)
    return job.model.mtp_layers > 0 and job.scenario.layer_precision(job.model.layers) != megatrons


def _other_tensors(job: Job) -> bool:
    asked = set(job.training.offload.activations)
    moved = {tensor for module in job.offloaded_modules for tensor in OFFLOADED_TENSORS[module]}
    return "all" not in asked and asked != moved


def _in_experts(job: Job) -> bool:
    return "expert_fc1" in job.offloaded_modules or "moe_act" in job.offloaded_modules


# fmt: off
RECIPE_RULES = (
    # Precision
    Rule("bf16_layers", "refused", "training.bf16_layers", "in fp8, each count may be at most layers / pp",
         lambda job: job.fp8 and max(job.bf16_layers) > len(job.mixers) // job.layout.pp),
    Rule("precision_of", "no_flag", "training.precision_of",
         "only an mxfp8 head in an mxfp8 run has a flag; write a --te-precision-config-file for the rest",
         _part_differs),
    Rule("mtp_precision", "no_flag", "training.precision_of",
         "MTP layers take the run's precision despite bf16_layers, but bf16 under nvfp4 unless the model is"
         " hybrid; set mtp so", _mtp_differs),
    Rule("fp8_attention", "no_flag", "training.fp8_attention",
         "no flag sets Megatron-Core's fp8_dot_product_attention", lambda job: job.training.fp8_attention),

    # Muon
    Rule("muon_fsdp", "refused", "training.optimizer", "muon excludes Megatron-FSDP; set layout.zero = 1",
         lambda job: job.muon and job.fsdp),
    Rule("muon_fp16", "fails", "training.optimizer", "muon excludes fp16",
         lambda job: job.muon and job.training.precision == "fp16"),
    Rule("muon_instances", "fails", "layout.dp_shard", "muon shards over all data-parallel ranks",
         lambda job: job.muon and job.layout.zero == 1 and job.scenario.shard_replicas > 1),

    # Recomputation by tensor
    Rule("keep", "no_flag", "training.keep", "Megatron recomputes by module, not by tensor",
         lambda job: job.training.keep),
    Rule("per_op", "no_flag", "training.recompute", "per-op is torchtitan's; the flags recompute nothing",
         lambda job: job.training.recompute == "per-op"),

    # Offload of whole layers
    Rule("offload_last_layer", "no_flag", "training.offload.layers",
         "Megatron cannot offload the last layer; set it below {job.model.layers}",
         lambda job: job.offloads_all
         and (job.training.offload.layers or job.model.layers) >= job.model.layers),
    Rule("offload_hybrid", "no_flag", "training.offload.activations",
         "a hybrid model cannot offload all; name the tensors", lambda job: job.offloads_all and job.hybrid),
    Rule("offload_all_excluded", "refused", "training.offload.activations",
         "all excludes a pipeline, recomputation and partial graphs; name the tensors",
         lambda job: job.offloaded_layers
         and (job.layout.pp > 1 or job.training.recompute == "full" or job.recomputed or job.graphs)),

    # Offload by module
    Rule("offload_tensors", "no_flag", "training.offload.activations",
         "Megatron offloads layer_input, attention_output, expert_fc1, moe_act, and q_proj, k_proj and v_proj"
         " together", _other_tensors),
    Rule("offload_some_layers", "no_flag", "training.offload.layers",
         "named tensors are offloaded in every layer",
         lambda job: job.offloaded_modules and job.training.offload.layers),
    Rule("offload_linear_mixer", "no_flag", "training.offload.activations",
         "beside linear mixers or in a hybrid model, only expert_fc1 and moe_act reach every layer",
         lambda job: (job.linear or job.hybrid) and set(job.offloaded_modules) - {"expert_fc1", "moe_act"}),
    Rule("offload_recomputed_layer", "no_flag", "training.offload.activations",
         "under recompute: full, Megatron recomputes offloaded tensors too",
         lambda job: job.offloaded_modules and job.training.recompute == "full"),
    Rule("offload_attention_output", "refused", "training.offload.activations",
         "attention_output needs q_proj, k_proj and v_proj",
         lambda job: "attn_proj" in job.offloaded_modules and "core_attn" not in job.offloaded_modules),
    Rule("offload_recomputed_moe", "refused", "training.offload.activations",
         "expert_fc1 and moe_act exclude recomputing moe",
         lambda job: _in_experts(job) and "moe" in job.recomputed),
    Rule("offload_moe_graph", "refused", "software.cuda_graph_modules",
         "a graph of moe excludes offloaded tensors; name the modules without it",
         lambda job: job.offloaded_modules and "moe" in job.graphs),
    Rule("offload_local", "refused", "software",
         "offloaded tensors need TransformerEngine; use megatron-core",
         lambda job: job.offloaded_modules and job.local),

    # Offload of the optimizer
    Rule("offload_sgd", "refused", "training.offload.optimizer", "only Adam can be offloaded",
         lambda job: job.training.offload.optimizer and job.training.optimizer == "sgd-momentum"),
    Rule("offload_fp8_weights", "refused", "software.fp8_param_gather",
         "an offloaded optimizer excludes it; set it to false",
         lambda job: job.training.offload.optimizer and job.fp8_weights),
    Rule("offload_unsharded", "fails", "training.offload.optimizer",
         "it needs the distributed optimizer; set layout.zero = 1",
         lambda job: job.training.offload.optimizer and job.layout.zero == 0
         and job.training.optimizer == "adamw"),
    Rule("offload_narrow_moments", "no_flag", "training.optimizer",
         "an offloaded optimizer keeps its moments in fp32; use adamw",
         lambda job: job.training.offload.optimizer and job.training.optimizer.startswith("adamw-")),
)
# fmt: on
