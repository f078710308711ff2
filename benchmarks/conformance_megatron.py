"""Exports put to Megatron-LM: it must refuse those with an obstacle of the kind `refused`, and no other."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from megatron_cases import BREAKS, JOB, draw_scenario
from megatron_on_cpu import import_megatron, judge

import sim
from sim.formats.megatron import export_megatron
from sim.formats.megatron.obstacles import broken_rules
from sim.spec import presets
from sim.spec.scenario import Scenario
from sim.study.search.layouts import find_layouts
from sim.study.workers import Workers

Cases = Iterable[tuple[str, Scenario]]
Pairs = dict[str, tuple[object, object]]  # the scenario's value, and Megatron's

ARCHITECTURES = {"a100-40gb": 8, "a100-80gb": 8, "b200": 10, "b300": 10, "gb200": 10, "gb300": 10}  # else 9
TOP = 5
# The larger searches keep to these choices, so that each takes seconds.
FEWER = {
    "training.micro_batch": [1],
    "training.recompute": ["none", "full"],
    "layout.cp": [1],
    "layout.etp": [1],
    "layout.schedule": ["1f1b", "interleaved"],
}
MODULES = {"training.recompute": ["none", ["layernorm", "moe_act"]]}
# The model, the device and their number, the precision, other settings, and what the search varies.
SEARCHES = [
    ("llama-3-8b", "h100", 8, "bf16", {}, {}),
    ("llama-3-8b", "h100", 16, "fp8", {"training.seq_len": 8192}, {}),
    ("llama-3-8b", "a100-40gb", 16, "fp16", {}, {}),
    ("llama-3-70b", "h100", 32, "bf16", {}, FEWER),
    ("llama-3-70b", "b200", 16, "fp8", {"software.cuda_graphs": "full"}, FEWER),
    ("mixtral-8x7b", "h100", 32, "bf16", {}, FEWER),
    ("mixtral-8x7b", "h200", 16, "fp8", {}, FEWER | MODULES),
    ("olmoe-1b-7b", "h100", 8, "bf16", {"software.cuda_graphs": "partial"}, FEWER),
    ("qwen3-30b", "h100", 16, "bf16", {"software.dispatcher": "deepep"}, FEWER),
    ("deepseek-v3", "gb200", 16, "fp8", {"model.layers": 6}, FEWER | MODULES),
]


def searched() -> Iterator[tuple[str, Scenario]]:
    for model, device, devices, precision, more, vary in SEARCHES:
        training = {"seq_len": 4096, "global_batch": 2 * devices, "precision": precision}
        job = {"model": model, "cluster": {"device": device, "devices": devices}, "training": training}
        scenario = sim.load(job, more)
        with Workers(1, None) as workers:
            best = find_layouts(scenario, vary, workers, TOP).to_dict()["best"]
        assert len(best) == TOP, f"only {len(best)} layouts of {model} fit on {devices} {device}"
        for place, found in enumerate(best, 1):
            yield f"{model} on {devices} {device}, number {place}", sim.load(scenario, found["settings"])


def shipped() -> Iterator[tuple[str, Scenario]]:
    yield from ((name, sim.load(name)) for name in presets.names("scenario"))
    yield from ((name, sim.load(JOB, {"model": name})) for name in presets.names("model"))


def megatrons_mixers(config: Any) -> list[str]:
    """Each layer's mixer, by Megatron's own functions."""
    from megatron.core.models.gpt import experimental_attention_variant_module_specs as variants
    from megatron.core.models.hybrid.hybrid_layer_allocation import parse_hybrid_pattern
    from megatron.core.transformer.experimental_attention_variant.dsa import is_dsa_skip_topk_layer

    built = config.model.transformer
    if built.is_hybrid_model:
        names = {"M": "mamba", "G": "delta-net", "*": "attention", "+": "attention", "D": "sparse"}
        letters = parse_hybrid_pattern(config.model.hybrid_layer_pattern).main_pattern.replace("|", "")
        kinds = [names.get(letter, "none") for letter in letters]
    else:
        usual = "sparse" if built.experimental_attention_variant == "dsa" else "attention"
        kinds = ["delta-net" if linear else usual for linear in variants.get_linear_attention_pattern(built)]
    sharing = built.dsa_indexer_skip_topk_offset, built.dsa_indexer_topk_freq
    return [
        kind + "-shared" * (kind == "sparse" and is_dsa_skip_topk_layer(number, *sharing))
        for number, kind in enumerate(kinds, 1)
    ]


def layer_pairs(scenario: Scenario, config: Any) -> Pairs:
    model, built = scenario.model, config.model.transformer
    pairs: Pairs = {
        "mixers": ([model.layer_spec(each).mixer for each in range(model.layers)], megatrons_mixers(config)),
        "attention_gate": (model.attention_gate, built.attention_output_gate),
        "mtp": (
            (model.mtp_layers, model.mtp_shared),
            (built.mtp_num_layers or 0, built.mtp_use_repeated_layer),
        ),
        "latent": (model.moe.latent if model.moe else None, built.moe_latent_size),
    }
    if net := model.delta_net:
        pairs["key_heads"] = net.key_heads, built.linear_num_key_heads
        pairs["value_dim"] = net.value_dim, built.linear_value_head_dim
    if mamba := model.mamba:
        pairs["mamba.heads"] = mamba.heads, built.mamba_num_heads
        pairs["mamba.state"] = mamba.state, built.mamba_state_dim
    if model.indexer:
        pairs["indexer.top_k"] = model.indexer.top_k, built.dsa_indexer_topk
    return pairs


def recipe_pairs(scenario: Scenario, config: Any) -> Pairs:
    from megatron.core.fp8_utils import is_first_last_bf16_layer

    training, built, optimizer = scenario.training, config.model.transformer, config.optimizer
    recipes = {"tensorwise": "fp8", "blockwise": "fp8-blockwise", "mxfp8": "mxfp8"}
    usual = (
        recipes[built.fp8_recipe]
        if built.fp8
        else built.fp4_recipe
        if built.fp4
        else training.activation_dtype
    )
    layers = range(scenario.model.layers)
    return {
        "precision": (
            [scenario.layer_precision(layer) for layer in layers],
            ["bf16" if is_first_last_bf16_layer(built, layer) else usual for layer in layers],
        ),
        "muon": (training.optimizer == "muon", optimizer.optimizer == "muon"),
        "offload.layers": (training.offload.layers or 0, built.cpu_offloading_num_layers),
        "offload.optimizer": (
            training.offload.optimizer,
            optimizer.optimizer_cpu_offload * optimizer.optimizer_offload_fraction,
        ),
    }


def misread(scenario: Scenario, config: Any) -> list[str]:
    """The settings that reach Megatron's configs with another value than the scenario's."""
    model, layout, training, built = (
        scenario.model,
        scenario.layout,
        scenario.training,
        config.model.transformer,
    )
    pairs: Pairs = {
        "layers": (model.layers, built.num_layers),
        "hidden": (model.hidden, built.hidden_size),
        "vocab": (model.vocab, config.model.vocab_size),
        "norm": (model.norm == "rms", built.normalization == "RMSNorm"),
        "norm_epsilon": (model.norm_epsilon, built.layernorm_epsilon),
        "vpp": (layout.vpp, built.virtual_pipeline_model_parallel_size or 1),
        "microbatch_group": (scenario.microbatch_group, built.microbatch_group_size_per_vp_stage),
        "dp_shard": (scenario.shard_replicas, config.ddp.num_distributed_optimizer_instances),
        "loss": (scenario.software.fuses("loss"), built.cross_entropy_loss_fusion),
    }
    if layout.zero > 1:
        names = {"torch.float32": "fp32", "torch.float16": "fp16", "torch.bfloat16": "bf16"}
        on_wire = training.reduce_dtype or training.grad_dtype
        pairs["grad_dtype"] = training.grad_dtype, names[str(config.ddp.megatron_fsdp_main_grads_dtype)]
        pairs["reduce_dtype"] = on_wire, names[str(config.ddp.megatron_fsdp_grad_comm_dtype)]
    elif training.precision != "fp32":
        pairs["grad_dtype"] = training.grad_dtype == "fp32", config.ddp.grad_reduce_in_fp32
    if model.rotary:
        pairs["rope.theta"] = model.rope.theta, (built if model.mla else config.model).rotary_base
        pairs["rope.percent"] = model.rope.percent, config.model.rotary_percent
    if model.rotary and model.rope.scaling == "yarn":
        factor = built.rotary_scaling_factor if model.mla else built.yarn_rotary_scaling_factor
        pairs["rope.factor"] = model.rope.factor, factor
    if moe := model.moe:
        pairs["score_function"] = moe.score_function, built.moe_router_score_function
        pairs["expert_bias"] = moe.expert_bias, built.moe_router_enable_expert_bias
        pairs["scaling_factor"] = moe.scaling_factor, built.moe_router_topk_scaling_factor or 1
        pairs["top_groups"] = moe.top_groups, built.moe_router_group_topk
        pairs["aux_loss_coeff"] = moe.aux_loss_coeff, built.moe_aux_loss_coeff
        pairs["forced balance"] = False, built.moe_router_force_load_balancing
    pairs |= layer_pairs(scenario, config) | recipe_pairs(scenario, config)
    return [f"{key} is {theirs}, not {ours}" for key, (ours, theirs) in pairs.items() if ours != theirs]


def check(title: str, cases: Cases) -> bool:
    """Print a row of counts, after a line for each miss."""
    counts = Counter[tuple[str, bool]]()
    for name, scenario in cases:
        exported, rules, cluster = export_megatron(scenario), list(broken_rules(scenario)), scenario.cluster
        architecture = ARCHITECTURES.get(cluster.device.name, 9)
        refusal, config = judge(
            exported.program, exported.argv, exported.environment, cluster.devices, architecture
        )
        if expected := [rule.name for rule in rules if rule.outcome == "refused"]:
            kind, miss = "refused", "" if refusal else f"accepted despite {', '.join(expected)}"
        else:
            kind, miss = "other" if rules else "none", refusal or ""
        if kind == "none" and not refusal:
            miss = "; ".join(misread(scenario, config))
        if miss:
            print(f"MISS {title}, {name}: {miss}")
        counts[kind, not miss] += 1
    shares = [
        f"{counts[kind, True]} of {counts[kind, True] + counts[kind, False]}"
        for kind in ("none", "refused", "other")
    ]
    print(f"| {title} | {counts.total()} | {' | '.join(shares)} |", flush=True)
    return counts.total() > 0 and all(agrees for _, agrees in counts)


def main(checkout: Path, drawn: int) -> bool:
    import_megatron(checkout)
    print("| Exports | Count | No obstacle: accepted | `refused`: refused | Other obstacles: accepted |")
    print("|---|--:|--:|--:|--:|")
    groups = {
        # Most free draws meet an obstacle, so every other one is drawn again until it meets none.
        "Drawn": ((f"seed {seed}", draw_scenario(seed, runnable=seed % 2)) for seed in range(drawn)),
        "One for each rule": ((name, sim.load(JOB, changes)) for name, changes in BREAKS.items()),
        "Shipped scenarios and models": shipped(),
        f"Top {TOP} of {len(SEARCHES)} searches": searched(),
    }
    passed = [check(title, cases) for title, cases in groups.items()]
    return all(passed)
