"""A patched model's checkpoints and adapters come back whole."""

import json
import shutil
from pathlib import Path

import pytest
import tacet
import torch
from support import assert_same, run_python

transformers = pytest.importorskip("transformers")

import passes  # noqa: E402
from all_families import patched  # noqa: E402
from families import build  # noqa: E402
from passes import alone  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

VARIANT = "fox/pn_fir_tau:warm=10"
load = transformers.AutoModelForCausalLM.from_pretrained


@pytest.fixture
def peft():
    pytest.importorskip("peft.utils.hotswap")
    return pytest.importorskip("peft")


@pytest.fixture
def saved(tmp_path):
    """A model with learned tensors, whose checkpoint is in tmp_path / "model"."""
    with torch.no_grad():
        model = patched(build("llama"), "fox_tau")
    model.save_pretrained(tmp_path / "model")
    return model


@pytest.fixture
def adapters(peft, tmp_path):
    """A folder with two adapters that were trained under a variant, and one that was not."""
    for name in ("first", "second", "plain"):
        base = build("llama") if name == "plain" else tacet.patch(build("llama"), "fox_tau")
        train(peft.get_peft_model(base, peft.LoraConfig(r=2))).save_pretrained(tmp_path / name)
    return tmp_path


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


@pytest.mark.parametrize("name", ["llama", "rope-and-fourier", "bart"])
def test_models_that_an_earlier_release_pickled_whole_give_the_logits_that_they_gave(name, tmp_path):
    folder = Path(__file__).parent / "checkpoints" / name
    expected = torch.tensor(json.loads((folder / "logits.json").read_text()))
    model = torch.load(folder / "whole.pt", weights_only=False)
    model.save_pretrained(tmp_path)
    for each in (model, tacet.patch(load(tmp_path))):
        assert_same(
            [each(torch.tensor([[5, 9, 2, 7, 7, 3]]), use_cache=False).logits[0, -1]], [expected], 1e-5
        )


def test_a_part_of_a_model_that_was_made_before_the_import_is_saved_with_the_whole(tmp_path):
    build("llama").save_pretrained(tmp_path / "model")
    run_python(
        tmp_path,
        """
        import transformers
        model = transformers.AutoModelForCausalLM.from_pretrained("model")
        import tacet
        tacet.patch(model.model, "pn")
        model.save_pretrained("patched")
        """,
    )
    assert load(tmp_path / "patched").config.tacet["variants"] == ["pn", "pn"]


def test_saving_before_patching_is_refused_and_writes_nothing(saved, tmp_path):
    for folder in ("model", "copy"):
        with pytest.raises(RuntimeError, match=r"would lose .* tacet.patch\(model\)"):
            load(tmp_path / "model").save_pretrained(tmp_path / folder)
    assert not (tmp_path / "copy").exists()
    assert_same([alone(tacet.patch(load(tmp_path / "model")))], [alone(saved)], 1e-6)


@pytest.mark.parametrize("fate", ["removed", "written over"])
def test_the_tensors_are_those_that_the_folder_had_at_loading(saved, fate, tmp_path):
    expected, loaded = alone(saved), load(tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    if fate == "written over":
        for parameter in learned(saved):
            parameter.data += 1
        saved.save_pretrained(tmp_path / "model")
    assert_same([alone(tacet.patch(loaded))], [expected], 1e-6)


def test_the_tensors_come_from_a_subfolder_a_named_variant_and_a_pickle(saved, tmp_path):
    saved.save_pretrained(tmp_path / "other", variant="best")
    saved.config.save_pretrained(tmp_path / "pickled")
    torch.save(saved.state_dict(), tmp_path / "pickled" / "pytorch_model.bin")
    for loaded in (
        load(tmp_path, subfolder="model"),
        load(tmp_path / "other", variant="best"),
        load(tmp_path / "pickled"),
    ):
        assert_same([alone(tacet.patch(loaded))], [alone(saved)], 1e-6)


def test_a_config_of_the_callers_does_not_drop_the_tensors(saved, tmp_path):
    loaded = load(tmp_path / "model", config=build("llama").config)
    with pytest.raises(RuntimeError, match=r"tacet.patch\(model, variant\)"):
        alone(loaded)
    assert_same([alone(tacet.patch(loaded, "fox_tau"))], [alone(saved)], 1e-6)


@pytest.mark.parametrize("lost", [".tacet.", "1.self_attn.tacet.tau"])
def test_recorded_tensors_that_are_lost_are_refused(saved, lost, tmp_path):
    file = tmp_path / "model" / "model.safetensors"
    save_file({key: x.clone() for key, x in load_file(file).items() if lost not in key}, file)
    with pytest.raises(ValueError, match="did not come with its weights.* reset=True"):
        tacet.patch(load(file.parent))


def test_new_weights_get_start_values_only_by_asking(saved, tmp_path):
    fresh = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(tmp_path / "model")
    )
    with pytest.raises(ValueError, match="reset=True"):
        tacet.patch(fresh)
    for model in (fresh, saved):
        assert tacet.patch(model, reset=True).model.layers[0].self_attn.tacet.tau == 0


def test_a_checkpoint_loaded_before_the_import_waits_for_its_patch(saved, tmp_path):
    torch.save(saved(torch.tensor([[5, 9, 2]])).logits, tmp_path / "logits")
    printed = run_python(
        tmp_path,
        """
        import torch, transformers
        model = transformers.AutoModelForCausalLM.from_pretrained("model")
        import tacet
        for call in (lambda: model(torch.tensor([[5]])), lambda: model.save_pretrained("model")):
            try:
                call()
            except RuntimeError as error:
                print(error)
        torch.testing.assert_close(tacet.patch(model)(torch.tensor([[5, 9, 2]])).logits, torch.load("logits"))
        """,
    )
    assert printed.count("call tacet.patch(model) first") == 2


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


def test_a_model_that_is_partly_on_disk_gets_its_tensors_back(tmp_path):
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


@pytest.mark.parametrize("names", [("plain", "first"), ("first", "plain")])
def test_adapters_of_different_attention_do_not_share_a_model(peft, adapters, names):
    model = peft.PeftModel.from_pretrained(build("llama"), adapters / names[0])
    expected = alone(model)
    with pytest.raises(ValueError, match="trained with different attention"):
        model.load_adapter(adapters / names[1], "other")
    with pytest.raises(ValueError, match="trained with different attention"):
        peft.utils.hotswap.hotswap_adapter(model, adapters / names[1], "default", torch_device="cpu")
    assert list(model.peft_config) == ["default"]
    assert_same([alone(model)], [expected])


def test_a_model_that_its_adapter_patched_does_not_pass_for_the_base_model(peft, adapters):
    model = peft.PeftModel.from_pretrained(build("llama"), adapters / "first")
    expected = alone(model)
    with pytest.raises(NotImplementedError, match="not the base model"), model.disable_adapter():
        alone(model)
    with pytest.raises(NotImplementedError, match="not the base model"):
        model(torch.tensor([[5, 9]]), adapter_names=["__base__"])
    with pytest.raises(NotImplementedError, match="not the base model"):
        model.unload()
    assert_same([alone(model.merge_and_unload())], [expected], 1e-4)


def test_without_its_adapter_a_model_that_the_user_patched_is_as_it_was(peft, adapters, saved):
    expected = alone(saved)
    model = peft.PeftModel.from_pretrained(saved, adapters / "first")
    with model.disable_adapter():
        assert_same([alone(model)], [expected])
    assert_same([alone(model.unload())], [expected])


def test_what_would_mix_the_learned_tensors_of_adapters_is_refused(peft, adapters):
    model, ids = (
        peft.PeftModel.from_pretrained(build("llama"), adapters / "first"),
        torch.tensor([[5, 9], [2, 7]]),
    )
    model.load_adapter(adapters / "second", "second")
    assert_same([model(ids, adapter_names=["default"] * 2).logits], [model(ids).logits], 1e-5)
    with pytest.raises(NotImplementedError, match="`adapter_names`"):
        model(ids, adapter_names=["default", "second"])
    with pytest.raises(NotImplementedError, match="add_weighted_adapter"):
        model.add_weighted_adapter(["second"], [1.0], "weighted", combination_type="cat")
    with pytest.raises(NotImplementedError, match="hotswapping"):
        peft.utils.hotswap.hotswap_adapter(model, adapters / "second", "default", torch_device="cpu")


def test_an_old_transformers_is_left_alone(tmp_path):
    (tmp_path / "transformers").mkdir()
    (tmp_path / "transformers/__init__.py").write_text('__version__ = "4.57.6"')
    (tmp_path / "transformers/modeling_utils.py").write_text("class PreTrainedModel: ...")
    script = """
        import tacet, transformers.modeling_utils
        try:
            tacet.patch
        except ImportError as error:
            print(error)
        """
    assert "transformers 5.4 or later" in run_python(tmp_path, script)
