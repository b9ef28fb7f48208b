"""Builds a tiny random model of any family of transformers that reads tokens."""

import copy

import torch
import transformers
from transformers.models.auto import modeling_auto

# A family is built with the first of these heads that it has.
HEADS = {
    "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForTextEncoding": modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES,
    "AutoModel": [
        *modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
        *modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
        *modeling_auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES,
        *(
            family
            for family in modeling_auto.MODEL_MAPPING_NAMES
            if "text" in family or "embedding" in family
        ),
    ],
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
FAMILIES = sorted({family for names in HEADS.values() for family in names})
WINDOW = 12
VOCABULARY = 64
MOST_PARAMETERS = 8_000_000

# Each size, and the names that configs have for it.
_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input entity_vocab_size shape_vocab_size",
    128: "max_position_embeddings n_positions max_seq_len",
    32: """hidden_size d_model n_embd dim embed_dim embedding_size emb_dim hidden_dim word_embed_proj_dim
        intermediate_size ffn_dim d_ff n_inner dff encoder_ffn_dim decoder_ffn_dim ffn_hidden_size d_inner
        intermediate_size_mlp dense_intermediate_size shared_intermediate_size lru_width out_hidden_size
        projection_dim input_embedding_size output_embedding_size pooler_hidden_size true_hidden_size
        intra_bottleneck_size text_hidden_size codebook_dim vision_output_dim projector_input_dim
        projector_output_dim alignment_intermediate_size prefix_dense_intermediate_size output_dim mlp_dim""",
    16: """moe_intermediate_size shared_expert_intermediate_size moe_shared_expert_intermediate_size
        expert_ffn_hidden_size expert_intermediate_size kv_lora_rank q_lora_rank o_lora_rank index_head_dim
        mamba_d_head mamba_head_dim""",
    WINDOW: "sliding_window attention_chunk_size attention_window_size sliding_window_size local_attention",
    8: """head_dim d_kv d_head kv_channels global_head_dim swa_head_dim v_head_dim swa_v_head_dim
        qk_rope_head_dim qk_nope_head_dim linear_key_head_dim linear_value_head_dim linear_head_dim
        hidden_size_per_layer_input
        mamba_d_state ssm_state_size state_size mamba_chunk_size chunk_size laurel_rank""",
    4: """num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads
        attention_heads swa_num_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts
        zero_expert_num linear_num_value_heads linear_num_heads mamba_n_heads mamba_num_heads rotary_dim""",
    2: """num_key_value_heads num_kv_heads swa_num_key_value_heads num_global_key_value_heads
        num_experts_per_tok moe_topk moe_k top_k_experts linear_num_key_heads index_n_heads o_groups""",
    2.5: "attn_logit_softcapping",
    1: "n_shared_experts n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    0: "num_kv_shared_layers num_nextn_predict_layers",
}
_DEPTHS = (
    "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers depth"
)
_NEEDED = "vocab_size num_key_value_heads num_experts num_experts_per_tok n_routed_experts n_shared_experts"
_SMALL = {name: size for size, names in _SIZES.items() for name in names.split()}

# What is tried in turn, where a config has such a field, until a model runs.
_RECIPES = [
    {},
    {"num_key_value_heads": 4},
    {"num_key_value_heads": 4, "head_dim": 16, "qk_head_dim": 16},
    {"mrope_section": [2, 1, 1]},
    {"head_dim": 16},
    {"mamba_d_ssm": 64, "num_key_value_heads": 4, "attn_layer_period": 2, "attn_layer_offset": 1},
]


# What no rule would guess.
_OWN = {
    "bamba": {"attn_layer_indices": [1]},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32},
    },
    "esm": {"pad_token_id": 0, "position_embedding_type": "rotary", "token_dropout": False},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "hunyuan_v1_dense": {"head_dim": 8},
    "hunyuan_v1_moe": {"head_dim": 8},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "ministral": {"head_dim": 8},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}


class NotSmall(Exception):
    """The family cannot be built small, or cannot read tokens alone."""


def heads_of(family):
    """The names of its auto classes: a decoder and an encoder count apart."""
    heads = [head for head, names in HEADS.items() if family in names]
    if heads[:2] == ["AutoModelForMaskedLM", "AutoModelForCausalLM"]:
        return heads[:2]
    return heads[:1]


def build(family, head=None, **more):
    """In evaluation mode, and with weights large enough that attention is far from uniform."""
    head = head or heads_of(family)[0]
    more = _OWN.get(family, {}) | more
    error = None
    for depth in (2, 4, 6):  # a hybrid may have attention only in a later layer
        for recipe in _RECIPES:
            try:
                model = _built(family, head, _SMALL | dict.fromkeys(_DEPTHS.split(), depth) | recipe, more)
            except Exception as caught:
                error = error or caught
                continue
            if depth == 6 or _has_attention(model):
                return model
            break
    raise NotSmall(f"{type(error).__name__}: {error}")


def _has_attention(model):
    kinds = getattr(model.config.get_text_config(), "layer_types", None)
    return not kinds or any(kind in ("full_attention", "sliding_attention", "hybrid") for kind in kinds)


def _built(family, head, sizes, more):
    default = transformers.AutoConfig.for_model(family)
    settings = _shrunk(default, sizes) | more
    if head == "AutoModelForCausalLM" and hasattr(default, "is_decoder"):
        settings["is_decoder"] = True
    auto = getattr(transformers, head)
    with torch.device("meta"):
        count = auto.from_config(type(default)(**settings)).num_parameters()
    if count > MOST_PARAMETERS:
        raise NotSmall(f"{count} parameters")
    torch.manual_seed(0)
    model = auto.from_config(type(default)(**settings)).float().eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, parameter.shape[-1] ** -0.5)
            elif parameter.is_floating_point():
                parameter += 0.1 * torch.randn_like(parameter)
        if sizes["num_key_value_heads"] < sizes["num_attention_heads"]:  # which some allow only under sdpa
            eager = copy.deepcopy(model)
            eager.set_attn_implementation("eager")
            eager(input_ids=torch.arange(10, 19)[None])
        if not model(input_ids=torch.arange(10, 19)[None])[0].isfinite().all():
            raise NotSmall("its output is not finite")
    return model


def _shrunk(config, sizes):
    """The settings in which a small config differs from this one."""
    settings = {}
    fields = config.to_dict()
    depth = sizes["num_hidden_layers"]
    for name, value in fields.items():
        if name in config.sub_configs and value is not None:
            inner = getattr(config, name)
            settings[name] = _shrunk(inner, sizes) | {"model_type": inner.model_type}
        elif name in sizes and ((isinstance(value, (int, float)) and value) or name in _NEEDED.split()):
            settings[name] = sizes[name]
        elif name.endswith(("token_id", "token_index")) and isinstance(value, int) and value >= 10:
            settings[name] = 0 if "pad" in name else 50 + len(settings) % 14
        elif name in ("layer_types", "layers_block_type", "mlp_layer_types") and value:
            kinds = list(dict.fromkeys(value))
            settings[name] = (kinds * depth)[:depth]
        elif name == "rope_parameters" and value and "mrope_section" in sizes:
            settings[name] = value | {"mrope_section": sizes["mrope_section"], "partial_rotary_factor": 1.0}
        elif isinstance(value, list) and len(value) == fields.get("num_hidden_layers"):
            settings[name] = [sizes.get(name, each) for each in value[:depth]]
    return settings
