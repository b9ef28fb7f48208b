"""tacet.patch under models that are not like Llama, and under masks that are not plain."""

import copy

import pytest
import tacet
import torch
from support import assert_same

transformers = pytest.importorskip("transformers")

import all_families  # noqa: E402
import passes  # noqa: E402
from all_families import patched  # noqa: E402
from families import build  # noqa: E402
from passes import LEFT, MIDDLE, alone, cached, dynamic_cache, padded, static_cache  # noqa: E402

ORDERED = ["fox", "alibi", "sm_fir", "placed", "afa"]


@pytest.fixture(autouse=True)
def without_gradients():
    tacet.define("placed", all_families.PLACED)
    with torch.no_grad():
        yield


@pytest.fixture
def llama(device):
    return build("llama").to(device)


@pytest.mark.parametrize(
    "family", ["bigbird_pegasus", "doge", "falcon", "gemma2", "gpt_oss", "paligemma", "splinter", "stablelm"]
)
def test_the_check_of_families_finds_no_fault_and_sm_is_never_refused(family):
    results = all_families.check(build(family))
    assert all_families.faults_of(results) == []
    assert set(results["sm"].values()) == {"same"}


def test_the_check_of_families_sees_a_fault(monkeypatch):
    attend = tacet._torch.attend
    monkeypatch.setattr(all_families, "VARIANTS", ["sm_fir"])
    monkeypatch.setattr(
        tacet._torch, "attend", lambda inputs, *rest: attend(inputs, *rest) * inputs["k"].shape[2] / 8
    )
    assert "sm_fir, left padding: DIFFERS" in " ".join(
        all_families.faults_of(all_families.check(build("llama")))
    )


# What the model does by itself


@pytest.mark.parametrize(("family", "is_causal"), [("llama", False), ("bert", True)])
def test_the_mask_decides_where_is_causal_is_wrong(family, is_causal, device):
    theirs = build(family, attn_implementation="eager").to(device)
    for module in theirs.modules():
        if hasattr(module, "is_causal"):
            module.is_causal = is_causal
    assert_same([alone(patched(theirs, "sm"))], [alone(theirs)], 1e-4)


def test_an_attention_that_is_not_ours_is_refused_at_once(llama, monkeypatch):
    library = transformers.models.llama.modeling_llama
    eager = library.eager_attention_forward
    monkeypatch.setattr(
        library, "eager_attention_forward", lambda m, q, *a, **k: eager(m, q.clamp(-1, 1), *a, **k)
    )
    before = alone(llama)
    with pytest.raises(NotImplementedError, match="LlamaModel, whose attention is not a softmax"):
        tacet.patch(llama, "sm")
    assert_same([alone(llama)], [before])


def test_patching_keeps_the_mode_and_the_random_state(llama):
    state = torch.get_rng_state()
    tacet.patch(llama.train(), "fox")
    assert all(module.training for module in llama.modules())
    assert torch.equal(torch.get_rng_state(), state)


def test_image_models_and_meta_models_can_be_patched(llama, device):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    theirs = transformers.ViTModel(transformers.ViTConfig(**sizes, image_size=32, initializer_range=0.3))
    image = torch.randn(1, 3, 32, 32, device=device)
    assert_same([patched(theirs.to(device), "sm")(image)[0]], [theirs(image)[0]], 1e-4)
    with torch.device("meta"):
        empty = tacet.patch(type(llama)(llama.config), "fox")
    assert empty.model.layers[0].self_attn.tacet.f.weight.is_meta


@pytest.mark.parametrize("variant", ["softcap", "plain", "sm_tau"])
def test_a_soft_cap_is_applied_once(variant, device):
    tacet.define("plain", "scores = s  # not capped twice\nsoftmax(scores)")
    theirs = build("gemma2").to(device)
    assert_same([alone(tacet.patch(copy.deepcopy(theirs), variant))], [alone(theirs)], 1e-4)


@pytest.mark.parametrize("variant", ["sink:per=head", "sm_tau"])
def test_sinks_are_the_models_own(variant, device):
    theirs = build("gpt_oss").to(device)
    assert_same(
        *(
            each(torch.tensor(passes.TEXTS[:1], device=device), output_attentions=True).attentions
            for each in (patched(theirs, "sm"), theirs)
        ),
        1e-4,
    )
    assert_same([alone(tacet.patch(copy.deepcopy(theirs), variant))], [alone(theirs)], 1e-4)


@pytest.mark.parametrize(
    ("family", "variant", "message"),
    [
        ("gemma2", "pn", "`softcap`"),
        ("gpt_oss", "fox", "`s_aux`"),
        ("llama", "sm_nope", "undo this model's rotation"),
        ("llama", "sm_rope:theta=500", "undo this model's rotation"),
        ("llama", "sm_fourier", "leak=allow"),
    ],
)
def test_what_is_known_beforehand_is_refused_by_patch(family, variant, message):
    with pytest.raises((NotImplementedError, ValueError), match=message):
        tacet.patch(build(family), variant)


def test_rope_is_added_only_to_layers_that_lack_it(llama):
    assert_same([alone(patched(llama, "sm_rope"))], [alone(llama)], 1e-4)
    mixed = build("smollm3", no_rope_layers=[1, 0])
    assert patched(mixed, "sm_rope").config.tacet["variants"] == ["sm", "sm_rope"]
    assert_same([alone(patched(mixed, "sm/sm_nope"))], [alone(mixed)], 1e-4)
    gpt2 = build("gpt2")
    assert not torch.allclose(alone(patched(gpt2, "sm_rope")), alone(gpt2), atol=1e-2)


def test_a_pattern_of_variants_repeats():
    model = tacet.patch(build("llama", num_hidden_layers=4), "sm/pn")
    assert model.config.tacet["variants"] == ["sm", "pn", "sm", "pn"]


def test_the_config_may_ask_for_attention_maps(device, tmp_path):
    theirs = build("gpt2", output_attentions=True, attn_implementation="eager").to(device)
    ours, ids = patched(theirs, "sm"), torch.tensor(passes.TEXTS[:1], device=device)
    assert_same(ours(ids).attentions, theirs(ids).attentions, 1e-5)
    ours.save_pretrained(tmp_path)
    loaded = tacet.patch(type(theirs).from_pretrained(tmp_path).to(device))
    assert_same(loaded(ids).attentions, theirs(ids).attentions, 1e-5)
    later = patched(build("gpt2").to(device), "sm")
    later.config.output_attentions = True
    assert_same(later(ids).attentions, theirs(ids).attentions, 1e-5)


def test_setting_another_attention_does_not_drop_the_variant_silently(llama):
    expected = alone(tacet.patch(llama, "pn"))
    llama.set_attn_implementation("eager")
    with pytest.raises(RuntimeError, match=r"tacet.patch\(model\)"):
        alone(llama)
    assert_same([alone(tacet.patch(llama))], [expected])


def test_a_decoder_tells_a_formula_that_it_is_causal(device):
    tacet.define("knows", "softmax(s * causal)")
    decoder, encoder = build("llama").to(device), build("bert").to(device)
    assert_same([padded(patched(decoder, "knows"), LEFT)], [alone(decoder)], 1e-4)
    assert_same([padded(patched(encoder, "knows"), LEFT)], [alone(patched(encoder, "sm:gain=1e-6"))], 1e-4)


# Masks and caches


@pytest.mark.parametrize("variant", ORDERED)
def test_padding_in_the_middle_changes_nothing(llama, variant):
    model = patched(llama, variant)
    found = [padded(model, MIDDLE), cached(model, dynamic_cache(model), MIDDLE)]
    assert_same([*found, cached(model, static_cache(model), MIDDLE)], [alone(model)] * 3, 1e-4)
    gradients = passes.gradients(model, lambda model: padded(model, MIDDLE))
    assert_same([gradients], [passes.gradients(model, alone)], 1e-4)


def test_attention_maps_keep_the_callers_order(llama):
    model, inputs = (
        patched(llama, "alibi"),
        {name: x.to(llama.device) for name, x in passes.batch(MIDDLE).items()},
    )
    is_token = inputs["attention_mask"][1].bool()
    found = model(**inputs, output_attentions=True).attentions[1][1]
    expected = model(inputs["input_ids"][1:, is_token], output_attentions=True).attentions[1][0]
    assert_same([found[:, is_token][:, :, is_token]], [expected], 1e-4)


@pytest.mark.parametrize("variant", ORDERED)
def test_a_second_turn_may_hide_what_the_first_had_cached(llama, variant):
    model, cache = patched(llama, variant), dynamic_cache(llama)
    inputs = passes.batch([[1] * 9, [1, 1, 1, 0, 0, 1, 1, 1, 0]])
    passes.output(model, input_ids=inputs["input_ids"][:, :5], past_key_values=cache)
    second = {name: inputs[name][:, 5:] for name in ("input_ids", "position_ids")}
    found = passes.output(model, **second, attention_mask=inputs["attention_mask"], past_key_values=cache)
    assert_same([found[1, :3]], [alone(model)[12:]], 1e-4)


@pytest.mark.parametrize("variant", [*ORDERED, "sm_xsa", "gated"])
def test_a_callers_mask_on_a_static_cache_changes_nothing(llama, variant):
    model = patched(llama, variant)
    assert_same(
        [cached(model, static_cache(model), LEFT, passes.mask_for_static_cache)], [alone(model)], 1e-4
    )


@pytest.mark.parametrize("lowest", [torch.finfo(torch.float32).min, -1e9, -1e4])
@pytest.mark.parametrize("family", ["llama", "falcon_h1"])
def test_sm_equals_the_model_where_a_finite_mask_hides_every_key(family, lowest, device):
    theirs, inputs = build(family).to(device), passes.batch(LEFT)
    shown = inputs["attention_mask"][:, None, None].expand(2, 1, 9, 9).tril().bool()
    inputs |= {"attention_mask": torch.where(shown, 0, lowest), "use_cache": False}
    assert_same([passes.output(patched(theirs, "sm"), **inputs)], [passes.output(theirs, **inputs)], 1e-3)


@pytest.mark.parametrize("variant", ORDERED)
@pytest.mark.parametrize("is_static", [False, True])
def test_keys_that_a_streaming_mask_drops_are_not_taken_for_padding(llama, variant, is_static):
    def first_and_last(padding, start):
        query, key = (
            torch.arange(start, padding.shape[1])[:, None],
            torch.arange(17 if is_static else padding.shape[1]),
        )
        return ((key <= query) & ((key < 2) | (query - key < 10)))[None, None]

    model = patched(llama, variant)
    inputs = {"input_ids": torch.tensor([passes.LONG]), "position_ids": torch.arange(17)[None]}
    inputs["attention_mask"] = torch.ones(1, 17)
    cache = static_cache(model, 17) if is_static else dynamic_cache(model)
    with pytest.raises(NotImplementedError, match="cached keys that later ones saw"):
        passes.in_steps(model, inputs, cache, range(11, 18), first_and_last)


def test_a_tree_mask_is_exact_or_refused(llama):
    for variant in ("pn_xsa", "gated", "ssmax"):
        model = patched(llama, variant)
        assert_same([passes.tree(model)], [alone(model)], 1e-4)
    for variant in ORDERED:
        with pytest.raises(NotImplementedError, match="as a tree's does"):
            passes.tree(patched(llama, variant))


def test_a_filter_refuses_a_question_on_texts_that_do_not_see_each_other(llama):
    shown = torch.ones(9, 9).tril().bool()
    shown[3:6, :3] = False
    with pytest.raises(NotImplementedError, match="joins texts"):
        passes.output(
            patched(llama, "sm_fir"),
            input_ids=torch.tensor(passes.TEXTS[:1]),
            attention_mask=shown[None, None],
        )


def test_an_integer_mask_of_four_axes_is_refused(llama):
    added = torch.ones(1, 1, 9, 9, dtype=torch.int64).triu(1) * -10000
    with pytest.raises(NotImplementedError, match="holds torch.int64.* booleans or floats"):
        passes.output(patched(llama, "sm"), input_ids=torch.tensor(passes.TEXTS[:1]), attention_mask=added)


def test_a_formula_that_writes_lag_as_i_minus_j_skips_padding_too(llama):
    tacet.define("apart", "softmax(s - (i - j))")
    model = patched(llama, "apart")
    assert_same([padded(model, MIDDLE)], [alone(model)], 1e-4)


def test_fourier_refuses_padding():
    with pytest.raises(NotImplementedError, match="whole window"):
        padded(patched(build("bert"), "sm_fourier"), LEFT)


@pytest.mark.parametrize("keeps_all", [False, True])
def test_a_filter_past_a_window_is_refused_though_the_model_passes_no_keyword(keeps_all):
    model = patched(build("phimoe", sliding_window=12), "sm_fir")
    with pytest.raises(NotImplementedError, match="sliding window"):
        passes.long_cached(model, transformers.DynamicCache() if keeps_all else dynamic_cache(model))


def test_a_callers_own_window_is_not_taken_for_padding(llama):
    def window(padding, start):
        return torch.ones(padding.shape[1], padding.shape[1]).tril().triu(-11)[None, None, start:].bool()

    with pytest.raises(NotImplementedError, match="sliding window"):
        passes.long_cached(patched(llama, "sm_fir"), transformers.DynamicCache(), window)


@pytest.mark.parametrize("family", ["gpt_neox", "llama"])
def test_token_values_are_cached_under_any_keyword_and_in_chunked_prefill(family, device):
    model = patched(build(family).to(device), "fox")
    chunked = passes.generated(model, cache_implementation="static", prefill_chunk_size=5)
    assert_same([passes.generated(model), chunked], [passes.generated(model, use_cache=False)] * 2, 1e-4)


def test_token_values_that_no_cache_holds_are_refused(llama):
    cache, ids = dynamic_cache(llama), torch.tensor(passes.TEXTS[:1])
    passes.output(llama, input_ids=ids, past_key_values=cache)
    with pytest.raises(NotImplementedError, match="filled without"):
        passes.output(patched(llama, "fox"), input_ids=ids, past_key_values=cache)


def test_a_sliding_cache_of_the_models_own_is_refused():
    model = patched(build("unlimited_ocr"), "alibi")
    with pytest.raises(NotImplementedError, match="cache is the model's own"):
        passes.generated(model)


def test_a_broken_eager_attention_is_refused(llama, monkeypatch):
    monkeypatch.setattr(transformers.models.llama.modeling_llama, "eager_attention_forward", lambda: None)
    with pytest.raises(NotImplementedError, match="no working eager attention"):
        tacet.patch(llama, "sm")


def test_shared_keys_are_exact_and_refused_with_token_values(device):
    sharing = build("gemma3n_text", num_hidden_layers=4, num_kv_shared_layers=2, layer_types=None).to(device)
    model = patched(sharing, "alibi_xsa")
    assert_same([cached(model, static_cache(model), MIDDLE)], [alone(model)], 1e-4)
    with pytest.raises(NotImplementedError, match="this layer does not cache"):
        cached(patched(sharing, "fox"), dynamic_cache(model))


@pytest.mark.parametrize("variant", ["sm", "fox_fir"])
def test_a_static_cache_compiles_whole(llama, variant):
    model = patched(llama, variant)
    expected = alone(model)
    torch.compiler.reset()
    model.compile(fullgraph=True, backend="aot_eager")
    found = passes.in_steps(model, passes.batch(MIDDLE), static_cache(model), [8, 9, 10])
    assert_same([found], [expected], 1e-4)


@pytest.mark.parametrize("use_cache", [False, True])
@pytest.mark.parametrize("variant", ["sm", "fox", "sm_fir"])
def test_a_flattened_batch_keeps_its_documents_apart(llama, variant, use_cache):
    model = patched(llama, variant)
    assert_same([passes.flattened(model, use_cache=use_cache)], [alone(model)], 1e-4)
