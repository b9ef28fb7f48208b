"""A patched model's checkpoints and adapters come back whole."""

import json
from pathlib import Path

import pytest
import tacet
import torch
from support import assert_same, run_python

transformers = pytest.importorskip("transformers")

import passes  # noqa: E402
from families import build  # noqa: E402
from passes import alone  # noqa: E402
from sweep import patched  # noqa: E402

VARIANT = "fox/pn_fir_tau:warm=10"
load = transformers.AutoModelForCausalLM.from_pretrained


@pytest.fixture
def peft():
    return pytest.importorskip("peft")


def learned(model):
    return [x for name, x in model.named_parameters() if ".tacet." in name and x.requires_grad]


def train(model):
    ids = torch.tensor(passes.TEXTS[:1])
    adam = torch.optim.Adam([x for x in model.parameters() if x.requires_grad], 0.05)
    for _ in range(3):
        adam.zero_grad()
        model.train()(input_ids=ids, labels=ids).loss.backward()
        adam.step()
    return model.eval()


@pytest.mark.parametrize("name", ["llama", "rope-and-fourier", "bart"])
def test_checkpoints_of_an_earlier_release_give_the_logits_that_they_gave(name, tmp_path):
    folder = Path(__file__).parent / "checkpoints" / name
    expected = torch.tensor(json.loads((folder / "logits.json").read_text()))
    model = tacet.patch(load(folder))
    model.save_pretrained(tmp_path)
    for each in (model, tacet.patch(load(tmp_path))):
        assert_same(
            [each(torch.tensor([[5, 9, 2, 7, 7, 3]]), use_cache=False).logits[0, -1]], [expected], 1e-5
        )


@pytest.mark.parametrize(
    "imports",
    [
        "tacet, torch, transformers",
        pytest.param("transformers.modeling_utils, torch, tacet", marks=pytest.mark.slow),
    ],
)
def test_a_checkpoint_does_not_run_until_it_is_patched(imports, tmp_path):
    tacet.patch(build("llama"), "pn").save_pretrained(tmp_path / "model")
    printed = run_python(
        tmp_path,
        f"""
        import {imports}
        model = transformers.AutoModelForCausalLM.from_pretrained("model")
        try:
            model(torch.tensor([[5]]))
        except RuntimeError as error:
            print(error)
        tacet.patch(model)(torch.tensor([[5]]))
        """,
    )
    assert printed == "this model was saved with the attention pn; call tacet.patch(model) first\n"


@pytest.mark.parametrize(
    ("family", "path"), [("gemma3", ""), ("gemma3", "model.language_model"), ("llama", "model")]
)
def test_a_part_of_a_model_is_generated_from_and_saved_with_the_whole(family, path, tmp_path):
    model = build(family)
    twin = type(model)(model.config).eval()
    before = alone(twin)
    tacet.patch(model.get_submodule(path), "gated_xsa/sink_fir")
    train(model)
    static = passes.generated(model, cache_implementation="static")
    assert_same([static], [passes.generated(model, use_cache=False)], 1e-4)
    model.save_pretrained(tmp_path)
    for again in ("", path):
        loaded = type(model).from_pretrained(tmp_path)
        with pytest.raises(RuntimeError, match=r"tacet.patch\(model\)"):
            alone(loaded)
        tacet.patch(loaded.get_submodule(again))
        assert_same([alone(loaded)], [alone(model)], 1e-6)
    assert_same([alone(twin)], [before])


def test_a_model_that_is_partly_on_disk(tmp_path):
    pytest.importorskip("accelerate")
    with torch.no_grad():
        model = patched(build("llama"), "fox")
    model.save_pretrained(tmp_path)
    places = dict.fromkeys(
        ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    loaded = load(tmp_path, device_map=places | {"model.layers.1": "disk"}, offload_folder=tmp_path / "disk")
    assert_same([alone(tacet.patch(loaded))], [alone(model)], 1e-6)


@pytest.mark.parametrize("variant", ["pn/pn_nope", "pn_rope/pn_nope"])
def test_a_layer_keeps_the_rope_that_it_was_saved_with(variant, tmp_path):
    tacet.patch(build("gpt2"), "sm_rope:theta=50").save_pretrained(tmp_path)
    assert tacet.patch(load(tmp_path), variant).config.tacet["variants"] == [
        "pn_rope:theta=50",
        "pn_nope",
    ]


@pytest.mark.parametrize("order", ["patch first", "adapter first", "patched checkpoint"])
def test_lora_trains_saves_and_loads_the_variant(peft, order, tmp_path):
    with torch.no_grad():
        base = patched(build("llama"), VARIANT) if order == "patched checkpoint" else build("llama")
    base.save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=2, target_modules="all-linear", task_type="CAUSAL_LM")
    model = load(tmp_path / "base")
    model = peft.get_peft_model(tacet.patch(model, VARIANT) if order == "patch first" else model, config)
    if order == "adapter first":
        tacet.patch(model, VARIANT)
    assert config.modules_to_save is None
    starts = [x.clone() for x in learned(model)]
    expected = alone(train(model))
    assert [torch.equal(*pair) for pair in zip(starts, learned(model), strict=True)] == [False] * 3

    adapter = tmp_path / "adapter"
    model.save_pretrained(adapter)
    resumed = peft.PeftModel.from_pretrained(load(tmp_path / "base"), adapter, is_trainable=True)
    assert len(learned(resumed)) == 3
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    for loaded in [
        resumed.eval(),
        peft.PeftModel.from_pretrained(tacet.patch(load(tmp_path / "base"), VARIANT), adapter),
        tacet.patch(peft.PeftModel.from_pretrained(load(tmp_path / "base"), adapter)),
        tacet.patch(peft.PeftModel.from_pretrained(load(tmp_path / "base"), adapter), VARIANT),
        peft.AutoPeftModelForCausalLM.from_pretrained(adapter),
        load(adapter),
        tacet.patch(load(tmp_path / "merged")),
    ]:
        assert_same([alone(loaded)], [expected], 1e-4)
    with pytest.raises(ValueError, match="trained with the attention fox/pn_fir_tau"):
        peft.PeftModel.from_pretrained(tacet.patch(load(tmp_path / "base"), "pn"), adapter)


def test_an_ordinary_adapter_goes_on_training_with_a_variant(peft, tmp_path):
    train(peft.get_peft_model(build("llama"), peft.LoraConfig(r=2))).save_pretrained(tmp_path / "plain")
    model = peft.PeftModel.from_pretrained(
        tacet.patch(build("llama"), VARIANT), tmp_path / "plain", is_trainable=True
    )
    assert len(learned(model)) == 3
    train(model).save_pretrained(tmp_path / "patched")
    assert_same(
        [alone(peft.PeftModel.from_pretrained(build("llama"), tmp_path / "patched"))], [alone(model)], 1e-5
    )


def test_an_adapters_variant_can_be_changed(peft, tmp_path):
    model = train(tacet.patch(peft.get_peft_model(build("llama"), peft.LoraConfig(r=2)), "pn_tau"))
    taus = [x.item() for x in learned(model)]
    tacet.patch(model, "sm_tau").save_pretrained(tmp_path)
    assert [x.item() for x in learned(model)] == taus
    assert_same([alone(peft.PeftModel.from_pretrained(build("llama"), tmp_path))], [alone(model)], 1e-5)


def test_loading_a_second_adapter_leaves_the_first_training(peft, tmp_path):
    model = peft.get_peft_model(tacet.patch(build("llama"), VARIANT), peft.LoraConfig(r=2))
    reference = alone(train(model))
    model.save_pretrained(tmp_path)
    model.load_adapter(tmp_path, "reference")
    assert len(learned(model)) == 3
    assert not torch.allclose(alone(train(model)), reference)
    model.set_adapter("reference")
    assert_same([alone(model)], [reference], 1e-5)
