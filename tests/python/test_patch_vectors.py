"""tacet.patch with vector formulas."""

import copy
import gc
import weakref

import pytest
import tacet
import torch
from plain_formulas import EVERY_KIND, PLAIN
from support import assert_same, run_python

transformers = pytest.importorskip("transformers")

import all_families  # noqa: E402
import passes  # noqa: E402
from families import build  # noqa: E402
from passes import MIDDLE, alone, cached, dynamic_cache, generated, static_cache  # noqa: E402

FORMULAS = {
    "every": EVERY_KIND,
    "blend": """c = conv(3); e = previous(v); t = token(1)
        attend(q * t, k / 2, c(v) + shift(e, 1) + cumsum(v) / (i + 1))""",
    "turned": "own_positions = 0; attend(q, k, rope(v))",
    "asked": "a = first(q); attend(norm(q) + a, k, v)",
    "normed": "attend(norm(q), k, v)",
}
IDS = torch.tensor(passes.TEXTS[:1])


@pytest.fixture(autouse=True)
def defined():
    for name, text in FORMULAS.items():
        tacet.define(name, text)


def patched(family, variant, device, **config):
    with torch.no_grad():
        return all_families.patched(build(family, **config).to(device), variant)


def modified_by_hand(model, plain):
    """A copy whose attention is plain PyTorch on the same parameters."""
    model = copy.deepcopy(model)
    layers = []

    def remember(module, args, kwargs):
        module.x = args[0] if args else kwargs["hidden_states"]

    def attention(module, q, k, v, *_, **__):
        layers.append((q, k, v))
        others = {"first": layers[0], "previous": layers[-2:][0]}
        return plain(module.tacet, q, k, v, x=module.x, ids=IDS.to(q.device), **others).transpose(1, 2), None

    for module in model.modules():
        module._forward_pre_hooks.clear()
        module._forward_hooks.clear()
        if hasattr(module, "tacet"):
            module.register_forward_pre_hook(remember, with_kwargs=True)
    transformers.AttentionInterface.register("by_hand", attention)
    model.config._attn_implementation_internal = "by_hand"
    return model


def logits_and_gradients(model):
    ids = IDS.to(model.device)
    found = model(input_ids=ids, labels=ids, use_cache=False)
    found.loss.backward()
    gradients = [x.grad for x in model.parameters()]
    own = [x.grad for name, x in model.named_parameters() if ".tacet." in name]
    model.zero_grad()
    return [found.logits, *(torch.cat([x.flatten() for x in some]) for some in (gradients, own) if some)]


@pytest.mark.parametrize(
    ("family", "variant"),
    [("llama", name) for name in ("sm_gate", "sm_vres", "sm_vemb", "topk")]
    + [("gpt2", name) for name in PLAIN],
)
def test_a_patched_model_equals_one_that_was_modified_by_hand(family, variant, device):
    model = patched(family, variant, device, num_hidden_layers=3)
    assert_same(
        logits_and_gradients(model), logits_and_gradients(modified_by_hand(model, PLAIN[variant])), 1e-4
    )


@pytest.mark.parametrize(
    ("family", "variant", "decodes"),
    [
        ("llama", "sm_gate", True),
        ("llama", "sm/fox_xsa_vres_vemb", True),
        ("llama", "pn_fir_blend", True),
        ("gpt2", "sm_every", True),
        ("gpt2", "sm_diff_partrope", True),
        ("gpt2", "sm_turned_asked", True),
        ("gpt2", "sm_canon", False),
        ("gpt2", "shortconv", False),
    ],
)
@torch.no_grad()
def test_padding_packing_and_caches_change_nothing(family, variant, decodes, device):
    model = patched(family, variant, device)
    found = [passes.padded(model, shown) for shown in (passes.LEFT, passes.RIGHT, MIDDLE)]
    found += [passes.packed(model), passes.flattened(model)]
    if decodes:
        found += [cached(model, cache(model), MIDDLE) for cache in (dynamic_cache, static_cache)]
        assert_same([generated(model, num_beams=2)], [generated(model, num_beams=2, use_cache=False)], 1e-4)
    else:
        with pytest.raises(NotImplementedError, match="earlier queries.*use_cache=False"):
            generated(model)
    assert_same(found, [alone(model)] * len(found), 1e-4)


@torch.no_grad()
def test_a_gate_adds_nothing_to_the_cache_and_works_past_a_sliding_window(device):
    model = patched("mistral", "sm_gate_vres", device, sliding_window=12)
    cache = dynamic_cache(model)
    assert_same([passes.long_cached(model, cache)], [alone(model, [passes.LONG])], 1e-4)
    assert cache.layers[1].values.shape == cache.layers[1].keys.shape


@torch.no_grad()
def test_a_layer_cannot_borrow_from_a_cache_with_another_window(device):
    model = patched("gemma2", "sm_vres", device, sliding_window=12)
    with pytest.raises(NotImplementedError, match="caches other tokens"):
        passes.long_cached(model, dynamic_cache(model))


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss", "granite"])
@torch.no_grad()
def test_a_part_keeps_the_models_cap_sinks_and_scale(family, device):
    tacet.define("same", "attend(q, k, v)")
    model = build(family).to(device)
    assert_same([alone(tacet.patch(copy.deepcopy(model), "sm_same"))], [alone(model)], 1e-4)


@torch.no_grad()
def test_a_formula_reads_q_before_the_models_scale(device):
    def plain(layer, q, k, v, **_):
        return tacet.attention(
            torch.nn.functional.rms_norm(q, q.shape[3:], eps=1e-6) * q.shape[3] ** 0.5, k, v
        )

    model = patched("gpt2", "sm_normed", device, scale_attn_weights=False)
    assert_same([alone(model)], [alone(modified_by_hand(model, plain))], 1e-4)


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("sm_canon", "works on q or k before `rope`"),
        ("sm_diff", "works on q or k before `rope`"),
        ("sm_normed", "works on q or k before `rope`"),
        ("sm_partrope", "brings its own positions"),
        ("sm_turned", "brings its own positions"),
        ("shortconv", "brings its own positions"),
        ("sm_keyed", "another layer's q or k before `rope`"),
    ],
)
def test_a_rotary_model_refuses_what_is_defined_before_rope(variant, cause):
    tacet.define("keyed", "a = first(k); attend(q, k, v + a)")
    model = build("llama")
    with pytest.raises(NotImplementedError, match=cause):
        tacet.patch(model, variant)
    assert not hasattr(model.config, "tacet")


def test_a_formulas_own_rope_replaces_one_that_a_checkpoint_added(tmp_path):
    tacet.patch(build("gpt2"), "sm_rope").save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert tacet.patch(model, "sm_gate/sm_partrope").config.tacet["variants"] == [
        "sm_gate_rope",
        "sm_partrope",
    ]


def test_checkpointing_keeps_the_gradients_of_several_passes_or_is_refused(device):
    def gradients(model):
        texts = [torch.tensor([text], device=device) for text in passes.TEXTS]
        sum(model(input_ids=ids, labels=ids, use_cache=False).loss for ids in texts).backward()
        found = [x.grad for x in model.parameters()]
        model.zero_grad()
        return [torch.cat([x.flatten() for x in found])]

    model = patched("llama", "sm_vres_vemb_blend", device, num_hidden_layers=3).train()
    expected = gradients(model)
    model.gradient_checkpointing_enable()
    assert_same(gradients(model), expected, 1e-5)
    model.gradient_checkpointing_enable({"use_reentrant": True})
    with pytest.raises(NotImplementedError, match="reentrant checkpointing"):
        gradients(model)


def test_a_checkpointed_pass_with_no_backward_pass_is_freed(device):
    model = patched("llama", "sm_vres", device).train()
    model.gradient_checkpointing_enable()
    seen = []
    model.model.layers[0].self_attn.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append(weakref.ref(kwargs["tacet_shared"])), with_kwargs=True
    )
    model(IDS.to(device), use_cache=False)
    gc.collect()
    assert seen[0]() is None


@torch.no_grad()
def test_what_a_model_cannot_give_a_formula_is_refused():
    model = patched("llama", "sm_vemb", "cpu")
    with pytest.raises(NotImplementedError, match="needs `input_ids`"):
        model(inputs_embeds=model.get_input_embeddings()(IDS))
    model.resize_token_embeddings(model.config.vocab_size + 1, mean_resizing=False)
    with pytest.raises(NotImplementedError, match="resize the model before patching"):
        model(IDS)
    with pytest.raises(NotImplementedError, match="one map for each head, and sm_diff has 2"):
        patched("gpt2", "sm_diff", "cpu")(IDS, output_attentions=True)
    with pytest.raises(NotImplementedError, match="run once, and in order"):
        patched("albert", "sm_vres", "cpu")(IDS)


@torch.no_grad()
def test_a_static_cache_compiles_whole(device):
    model = patched("llama", "sm_gate_vres_vemb", device)
    expected = alone(model)
    torch.compiler.reset()
    model.compile(fullgraph=True, backend="aot_eager")
    assert_same(
        [passes.in_steps(model, passes.batch(MIDDLE), static_cache(model), [8, 9, 10])], [expected], 1e-4
    )


def test_checkpoints_pickles_and_adapters_open_in_a_process_that_lacks_the_definitions(tmp_path):
    peft = pytest.importorskip("peft")
    model = patched("gpt2", "sm_every_gate", "cpu")
    model.save_pretrained(tmp_path / "model")
    torch.save(model, tmp_path / "whole.pt")
    expected = [model(IDS).logits] * 2

    build("llama").save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    adapted = peft.get_peft_model(tacet.patch(base, "sm_blend_vemb"), peft.LoraConfig(r=2))
    adapted(input_ids=IDS, labels=IDS).loss.backward()
    torch.optim.Adam([x for x in adapted.parameters() if x.requires_grad], 0.1).step()
    assert base.model.layers[1].self_attn.tacet.vemb_e.any()
    adapted.save_pretrained(tmp_path / "adapter")
    expected.append(adapted.eval()(input_ids=IDS).logits)

    run_python(
        tmp_path,
        f"""
        import peft, tacet, torch, transformers
        load = transformers.AutoModelForCausalLM.from_pretrained
        tacet.define("gate", "attend(q, k, v)")
        models = [tacet.patch(load("model")), torch.load("whole.pt", weights_only=False)]
        models.append(peft.PeftModel.from_pretrained(load("base"), "adapter"))
        torch.save([model(input_ids=torch.tensor({IDS.tolist()})).logits for model in models], "found.pt")
        """,
    )
    assert_same(torch.load(tmp_path / "found.pt"), expected, 1e-5)
