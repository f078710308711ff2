"""A small config of each family, in its publisher's keys. benchmarks/transformers_flops.py builds each."""

from pathlib import Path

import sim
from sim.formats.huggingface import model_from_config

TOKENS = 128
TRUNK = {"num_hidden_layers": 4, "hidden_size": 128, "num_attention_heads": 4, "vocab_size": 320}
TRUNK |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = TRUNK | {"num_key_value_heads": 2, "head_dim": 48, "intermediate_size": 192}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 96}
MLA = TRUNK | {
    "num_key_value_heads": 4, "q_lora_rank": 80, "kv_lora_rank": 56, "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16, "v_head_dim": 40, "intermediate_size": 192,
}  # fmt: skip
DEEPSEEK = EXPERTS | {"n_routed_experts": 8, "n_shared_experts": 1, "n_group": 1, "topk_group": 1}
INDEXER = {"index_n_heads": 4, "index_head_dim": 32, "index_topk": 8}
DELTA_NET = GROUPED | {
    "full_attention_interval": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
    "linear_key_head_dim": 32, "linear_value_head_dim": 40, "linear_conv_kernel_dim": 4,
}  # fmt: skip
QWEN_EXPERTS = EXPERTS | {"num_experts": 8, "shared_expert_intermediate_size": 112}
NEMOTRON = GROUPED | DEEPSEEK | {
    "model_type": "nemotron_h", "hybrid_override_pattern": "ME*-", "mamba_num_heads": 8, "mamba_head_dim": 24,
    "n_groups": 2, "ssm_state_size": 16, "conv_kernel": 4, "chunk_size": 32,
    "moe_shared_expert_intermediate_size": 160,
}  # fmt: skip
KDA = {"num_heads": 4, "head_dim": 24, "short_conv_kernel_size": 4}
KDA |= {"kda_layers": [1, 2, 4], "full_attn_layers": [3]}
BLOCKS = {
    "sparse_attention_freq": [0, 1, 1, 1], "sparse_num_index_heads": 2, "sparse_index_dim": 48,
    "sparse_block_size": 8, "sparse_topk_blocks": 2,
}  # fmt: skip

CONFIGS = {
    "llama": GROUPED | {"model_type": "llama"},
    "qwen3_moe": GROUPED | EXPERTS | {"model_type": "qwen3_moe", "num_experts": 8},
    "gpt_oss": GROUPED | {"model_type": "gpt_oss", "num_local_experts": 8, "num_experts_per_tok": 2},
    "deepseek_v3": MLA | DEEPSEEK | {"model_type": "deepseek_v3", "first_k_dense_replace": 1},
    "minimax_m2": GROUPED | {"model_type": "minimax_m2", "num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen3_next": DELTA_NET | QWEN_EXPERTS | {"model_type": "qwen3_next"},
    "qwen3_5": DELTA_NET | {"model_type": "qwen3_5_text"},
    "qwen3_5_moe": DELTA_NET | QWEN_EXPERTS | {"model_type": "qwen3_5_moe_text"},
    "kimi_linear": MLA | {
        "model_type": "kimi_linear", "q_lora_rank": None, "linear_attn_config": KDA, "num_experts": 8,
        "num_experts_per_token": 2, "moe_intermediate_size": 96, "num_shared_experts": 1,
        "first_k_dense_replace": 1,
    },
    "nemotron_h": NEMOTRON,
    "nemotron_h, latent": NEMOTRON | {"moe_latent_size": 48},
    "deepseek_v32": MLA | DEEPSEEK | INDEXER | {"model_type": "deepseek_v32", "first_k_dense_replace": 1},
    "glm_moe_dsa": MLA | DEEPSEEK | INDEXER | {
        "model_type": "glm_moe_dsa", "first_k_dense_replace": 1, "index_topk_pattern": "FSFS",
    },
    "deepseek_v4": TRUNK | DEEPSEEK | INDEXER | {
        "model_type": "deepseek_v4", "head_dim": 64, "qk_rope_head_dim": 16, "q_lora_rank": 80, "o_groups": 2,
        "o_lora_rank": 48, "sliding_window": 16, "compress_ratios": [0, 4, 128, 4], "hc_mult": 4,
        "num_hash_layers": 0,
    },
    "minimax_m3": GROUPED | {
        "model_type": "minimax_m3_vl_text", "num_local_experts": 8, "num_experts_per_tok": 2,
        "dense_intermediate_size": 256, "shared_intermediate_size": 112, "moe_layer_freq": [0, 1, 1, 1],
        "rotary_dim": 24, "sparse_attention_config": BLOCKS,
    },
    "gemma4": GROUPED | {
        "model_type": "gemma4_text", "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 16, "global_head_dim": 64, "num_global_key_value_heads": 1,
        "enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 96,
        "attention_k_eq_v": True, "hidden_size_per_layer_input": 0,
    },
}  # fmt: skip
JOB = {
    "cluster": {"device": "h100", "devices": 1},
    "training": {"seq_len": TOKENS, "global_batch": 1},
    "routing": {"load": "balanced"},
    "software": "ideal",
}
LINEAR_FAMILIES = ("projection", "ffn", "shared", "experts", "head")


def gemm_flops(config):
    """The forward FLOPs of the linear layers in the ledger, for one sequence."""
    ledger = sim.simulate(sim.load({"model": model_from_config(config, Path("small"))} | JOB)).ledger
    linear = ledger.family.isin(LINEAR_FAMILIES) | ledger.operator.str.fullmatch(r"router|.*hyper\.weights")
    return ledger[linear & (ledger.phase == "forward")].total_flops.sum()
