"""tacet.patch, on small random models and on SmolLM2."""

import copy

import pytest
import tacet
import torch
from support import assert_same, run_python

transformers = pytest.importorskip("transformers")

from tacet._token_cache import TokenCache  # noqa: E402

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"initializer_range": 0.3, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
LLAMA = {"num_key_value_heads": 2, "intermediate_size": 48}
WINDOW = {
    "use_sliding_window": True,
    "sliding_window": 5,
    "layer_types": ["sliding_attention", "full_attention"],
}
FAMILIES = {
    "gpt2": ("gpt2", {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0}),
    "llama": ("llama", LLAMA),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 16}),
    "scaled": (
        "gpt2",
        {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0, "scale_attn_by_inverse_layer_idx": True},
    ),
    "windowed": ("qwen3", LLAMA | WINDOW | {"head_dim": 16}),
}
USUAL = ["gpt2", "llama", "qwen3"]
PROMPTS = [[5, 9, 2, 7, 7, 3, 11, 4, 8], [6, 12, 30]]


def small(family, device, **more):
    kind, own = FAMILIES.get(family, (family, LLAMA))
    config = transformers.AutoConfig.for_model(kind, **(SIZES | own | more))
    return transformers.AutoModelForCausalLM.from_config(config).to(device).eval()


def trained_a_little(model):
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if ".tacet." in name:
                parameter += 0.2 * torch.randn_like(parameter)
    return model


def left_padded(device):
    ids = torch.tensor([[0] * (9 - len(prompt)) + prompt for prompt in PROMPTS], device=device)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def generated(model, **inputs):
    """The scores of each new token."""
    out = model.generate(
        **inputs, max_new_tokens=6, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    return torch.stack(out.logits, 1)


def loss_and_gradients(model, **inputs):
    labels = inputs["input_ids"].masked_fill(inputs["input_ids"].roll(1, 1) == 0, -100)
    loss = model.train()(**inputs, labels=labels).loss
    return [loss, torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])]


@pytest.mark.parametrize("family", FAMILIES)
def test_sm_changes_nothing(family, device):
    theirs = small(family, device)
    ours = tacet.patch(copy.deepcopy(theirs), "sm")
    padded, whole = left_padded(device), {"input_ids": torch.tensor(PROMPTS[:1], device=device)}
    for inputs in (padded, whole):
        assert_same([generated(ours.eval(), **inputs)], [generated(theirs.eval(), **inputs)], 1e-4)
        assert_same(loss_and_gradients(ours, **inputs), loss_and_gradients(theirs, **inputs), 1e-4)


@pytest.mark.parametrize(
    "variant", ["pn_fir_tau", "sm_xsa:strength=learned", "afa", "fox", "gated/alibi", "placed"]
)
@pytest.mark.parametrize("family", USUAL)
def test_a_cache_and_left_padding_change_nothing(family, variant, device):
    tacet.define("placed", "softmax(s * log(2 + i) - (j == 0))")
    model = trained_a_little(tacet.patch(small(family, device), variant))
    alone = [
        generated(model, input_ids=torch.tensor([each], device=device), use_cache=False) for each in PROMPTS
    ]
    for cache in ({}, {"cache_implementation": "static", "disable_compile": True}):
        assert_same(generated(model, **left_padded(device), **cache), torch.cat(alone), 1e-3)


@pytest.mark.parametrize("variant", ["sm_xsa", "gated/alibi"])
def test_a_cache_with_a_sliding_window_changes_nothing(variant, device):
    model = trained_a_little(tacet.patch(small("windowed", device), variant))
    uncached = generated(model, **left_padded(device), use_cache=False)
    for cache in ({}, {"cache_implementation": "static", "disable_compile": True}):
        assert_same([generated(model, **left_padded(device), **cache)], [uncached], 1e-3)


def test_sm_equals_an_encoder_with_and_without_a_position_bias(device):
    theirs = transformers.BertModel(transformers.BertConfig(**SIZES, intermediate_size=48)).to(device).eval()
    ours, padded = tacet.patch(copy.deepcopy(theirs), "sm"), left_padded(device)
    biased = padded | {"position_bias": torch.randn(1, 4, 9, 9, device=device)}
    for inputs in (padded, {"input_ids": padded["input_ids"]}, biased):
        assert_same([ours(**inputs).last_hidden_state], [theirs(**inputs).last_hidden_state], 1e-4)
    assert not torch.allclose(ours(**biased).last_hidden_state, ours(**padded).last_hidden_state)


def test_token_values_follow_their_beams(device):
    model = trained_a_little(tacet.patch(small("llama", device), "fox"))
    cached, uncached = (
        generated(model, **left_padded(device), num_beams=3, use_cache=on) for on in (True, False)
    )
    assert_same([cached], [uncached], 1e-3)


def test_a_narrow_cache_does_not_round_token_values():
    wide = 3 + torch.randn(1, 4, 5) / 100
    values, v = {"f": wide}, torch.zeros(1, 2, 5, 8, dtype=torch.bfloat16)
    TokenCache(transformers.DynamicCache(), values).update(v, v, 0)
    assert_same([values["f"]], [wide], 1e-4)


@pytest.mark.parametrize("variant", ["pn_fir_tau", "fox"])
def test_packed_documents_stay_apart(variant, device):
    model = trained_a_little(tacet.patch(small("llama", device), variant))
    ids = torch.tensor([PROMPTS[0] + PROMPTS[1]], device=device)
    places = torch.tensor([[*range(9), *range(3)]], device=device)
    packed = model(ids, position_ids=places, use_cache=False).logits
    assert_same([packed[:, 9:]], [model(ids[:, 9:]).logits], 1e-4)


def test_a_callers_additive_mask_hides_keys_from_a_filter(device):
    model, inputs = tacet.patch(small("llama", device), "pn_fir_tau"), left_padded(device)
    shown = inputs["attention_mask"][:, None, None].expand(2, 1, 9, 9).tril().bool()
    added = torch.where(shown, 0, -1e9)
    assert_same([model(inputs["input_ids"], attention_mask=added).logits], [model(**inputs).logits], 1e-5)


@pytest.mark.parametrize("family", USUAL)
def test_it_trains_and_survives_saving(family, device, tmp_path):
    tacet.define("own", "a = learned(1); g = token(0); sigmoid(g[i]) * softmax(a * s)")
    model = tacet.patch(small(family, device), "own_xsa:strength=learned/pn_fir_tau:warm=10")
    model.gradient_checkpointing_enable()
    starts = {name: x.clone() for name, x in model.state_dict().items() if ".tacet." in name}
    assert len(starts) == 6
    adam, inputs = torch.optim.Adam(model.parameters(), 0.01), left_padded(device)
    losses = []
    for _ in range(5):
        adam.zero_grad()
        loss = model.train()(**inputs, labels=inputs["input_ids"]).loss
        loss.backward()
        adam.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
    assert not any(torch.equal(model.state_dict()[name], start) for name, start in starts.items())

    tacet.define("own", "relu(s)")  # the saved model has its own text
    expected = model.eval()(**inputs).logits
    for shard in ("1GB", "20KB"):
        model.save_pretrained(tmp_path / shard, max_shard_size=shard)
        loaded = tacet.patch(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / shard).to(device))
        assert_same([loaded(**inputs).logits], [expected])
    body = tacet.patch(transformers.AutoModel.from_pretrained(tmp_path / "1GB").to(device))
    assert_same([body(**inputs).last_hidden_state], [model.base_model(**inputs).last_hidden_state])


@pytest.mark.slow
def test_another_process_loads_it_under_the_same_name(tmp_path):
    tacet.define("elsewhere", "a = learned(1); softmax(a * s)")
    model = trained_a_little(tacet.patch(small("llama", "cpu"), "elsewhere"))
    model.save_pretrained(tmp_path / "model")
    torch.save(model(torch.tensor(PROMPTS[:1])).logits, tmp_path / "logits")
    run_python(
        tmp_path,
        f"""
        import tacet, torch, transformers
        model = tacet.patch(transformers.AutoModelForCausalLM.from_pretrained("model"), "elsewhere")
        torch.testing.assert_close(model(torch.tensor({PROMPTS[:1]})).logits, torch.load("logits"))
        """,
    )


def test_the_same_patch_again_keeps_the_optimisers_parameters():
    model = tacet.patch(small("llama", "cpu"), "pn_tau")
    before = list(model.parameters())
    assert all(old is new for old, new in zip(before, tacet.patch(model, "pn_tau").parameters(), strict=True))


def test_fourier_learns_on_windows_far_shorter_than_the_models_limit():
    model = tacet.patch(small("llama", "cpu", max_position_embeddings=4096), "sm_fourier:leak=allow")
    ids = torch.tensor(PROMPTS[:1])
    model(ids, labels=ids, use_cache=False).loss.backward()
    assert model.model.layers[0].self_attn.q_proj.weight.grad.any()


def test_patching_again_keeps_shared_tensors_and_spares_a_model_of_the_same_config(device):
    model = small("llama", device)
    twin = type(model)(model.config).to(device)
    before = twin(**left_padded(device)).logits
    attention = trained_a_little(tacet.patch(model, "pn_tau")).model.layers[0].self_attn
    tau = attention.tacet.tau.item()
    tacet.patch(model, "sink_tau")
    assert (attention.tacet.tau.item(), attention.tacet.sink.item()) == (tau, 0)
    assert_same([twin(**left_padded(device)).logits], [before])


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_attention_maps_equal_those_of_eager_attention(family, device):
    theirs = small(family, device)
    theirs.set_attn_implementation("eager")
    ours, ids = tacet.patch(copy.deepcopy(theirs), "sm"), torch.tensor(PROMPTS[:1], device=device)
    assert_same(*(model(ids, output_attentions=True).attentions for model in (ours, theirs)), 1e-5)


def test_a_patched_model_drops_out_compiles_and_runs_in_bfloat16(device):
    model, inputs = tacet.patch(small("llama", device, attention_dropout=0.5), "fox"), left_padded(device)
    expected = model(**inputs).logits
    assert not torch.equal(model.train()(**inputs).logits, expected)
    compiled = torch.compile(model.eval(), fullgraph=True, backend="aot_eager")
    assert_same([compiled(**inputs, use_cache=False).logits], [expected], 1e-5)
    narrow = tacet.patch(small("llama", device).bfloat16(), "fox")
    assert narrow.model.layers[0].self_attn.tacet.f.bias.dtype == torch.float32
    assert generated(narrow, **inputs).isfinite().all()


@pytest.mark.parametrize(
    ("family", "more", "variant", "message"),
    [
        ("llama", {}, "sm_morlet", "earlier queries.* use_cache=False"),
        ("windowed", {}, "sm_fir", "sliding window.* use_cache=False"),
    ],
)
def test_a_filter_refuses_a_cache_that_lacks_what_it_reads(family, more, variant, message):
    with pytest.raises(NotImplementedError, match=message):
        generated(tacet.patch(small(family, "cpu", **more), variant), **left_padded("cpu"))


def test_errors_leave_the_model_as_it_was():
    model = small("llama", "cpu")
    for variant, error, message in [
        (None, TypeError, "^variant is needed"),
        ("sm/sm/sm", ValueError, "names 3 layers, but the model has 2"),
        ("sm/pn_fri", ValueError, "did you mean"),
        ("sm_o", ValueError, "the part 'o'"),
    ]:
        with pytest.raises(error, match=message):
            tacet.patch(model, variant)
    assert not any("tacet" in name for name, _ in model.named_modules())
    with pytest.raises(TypeError, match="^model must be"):
        tacet.patch(torch.nn.Linear(1, 1), "sm")
    with pytest.raises(ValueError, match="cross-attention"):
        tacet.patch(small("gpt2", "cpu", add_cross_attention=True), "sm")


def test_an_encoder_is_refused_for_the_config_that_it_shares_with_a_decoder():
    bart = transformers.BartModel(
        transformers.BartConfig(vocab_size=8, d_model=16, encoder_layers=1, decoder_layers=1)
    )
    with pytest.raises(ValueError, match="BartEncoder, whose config is an encoder-decoder's"):
        tacet.patch(bart.encoder, "sm")


@pytest.mark.slow
def test_smollm2_generates_the_same_tokens_under_sm(device):
    name = "HuggingFaceTB/SmolLM2-135M"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    except OSError:
        pytest.skip(f"{name} cannot be had")
    tokenizer.pad_token = tokenizer.eos_token
    inputs = tokenizer(["The capital of France is", "Once"], return_tensors="pt", padding=True).to(device)

    def tokens():
        return model.generate(**inputs, max_new_tokens=20, do_sample=False).tolist()

    before = tokens()
    tacet.patch(model, "sm")
    assert tokens() == before
    tacet.patch(model, "pn_fir_tau")
    assert tokens() != before
