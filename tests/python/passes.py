"""Ways to put the same two texts through a model. Each gives the outputs at the texts' tokens, in order."""

import inspect

import torch
import transformers

TEXTS = [[15, 19, 12, 17, 27, 13, 21, 14, 18], [15, 19, 12, 36, 22, 30]]  # they begin alike
LONG = list(range(10, 27))  # past a small model's sliding window
LEFT = [[1] * 9, [0, 0, 0, 1, 1, 1, 1, 1, 1]]
RIGHT = [[1] * 9, [1, 1, 1, 1, 1, 1, 0, 0, 0]]
MIDDLE = [[1, 1, 1, 1, 1, 0, 1, 1, 1, 1], [0, 1, 1, 0, 0, 1, 0, 1, 1, 1]]


def output(model, **inputs):
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    if "position_ids" not in inspect.signature(inner.forward).parameters:
        inputs.pop("position_ids", None)
    return model(**{name: _on(model, x) for name, x in inputs.items()})[0]


def _on(model, x):
    return x.to(model.device) if isinstance(x, torch.Tensor) else x


def batch(shown):
    mask = torch.tensor(shown)
    ids = torch.full_like(mask, 11).masked_scatter(mask.bool(), torch.tensor(TEXTS[0] + TEXTS[1]))
    return {"input_ids": ids, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}


def alone(model, texts=TEXTS):
    each = [
        {"input_ids": torch.tensor([text]), "position_ids": torch.arange(len(text))[None]} for text in texts
    ]
    return torch.cat([output(model, **inputs, use_cache=False)[0] for inputs in each])


def padded(model, shown):
    inputs = batch(shown)
    return output(model, **inputs, use_cache=False)[inputs["attention_mask"].bool()]


def packed(model, **more):
    places = torch.tensor([[*range(9), *range(6)]])
    ids = torch.tensor([TEXTS[0] + TEXTS[1]])
    return output(model, input_ids=ids, position_ids=places, **{"use_cache": False} | more)[0]


def flattened(model, **more):
    """As from DataCollatorWithFlattening."""
    ends = torch.tensor([0, 9, 15], dtype=torch.int32)
    numbers = torch.tensor([[0] * 9 + [1] * 6], dtype=torch.int32)
    sizes = {"cu_seq_lens_q": ends, "cu_seq_lens_k": ends, "max_length_q": 9, "max_length_k": 9}
    return packed(model, **sizes, seq_idx=numbers, **more)


def tree(model):
    """The texts' common start, and then both continuations, each hidden from the other."""
    shown = torch.ones(12, 12).tril().bool()
    shown[9:, 3:9] = False
    places = torch.tensor([[*range(9), 3, 4, 5]])
    ids = torch.tensor([TEXTS[0] + TEXTS[1][3:]])
    y = output(model, input_ids=ids, position_ids=places, attention_mask=added(shown[None, None]))[0]
    return torch.cat([y[:9], y[:3], y[9:]])


def added(shown):
    return torch.where(shown, 0, torch.finfo(torch.float32).min)


def dynamic_cache(model):
    return transformers.DynamicCache(config=model.config)


def static_cache(model, length=11):
    return transformers.StaticCache(config=model.config, max_cache_len=length)


def in_steps(model, inputs, cache, ends, own_mask=None):
    """`own_mask` makes a 4-D mask from the padding so far and the first query's place."""
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    outputs = []
    for start, end in zip([0, *ends], ends, strict=False):
        step = {name: inputs[name][:, start:end] for name in ("input_ids", "position_ids")}
        mask = inputs["attention_mask"][:, :end]
        mask = own_mask(mask, start) if own_mask else mask
        outputs.append(output(model, **step, attention_mask=mask, use_cache=True, **{name: cache}))
    return torch.cat(outputs, 1)[inputs["attention_mask"].bool()]


def cached(model, cache, shown=LEFT, own_mask=None):
    return in_steps(model, batch(shown), cache, [5, 8, *range(9, len(shown[0]) + 1)], own_mask)


def mask_for_static_cache(padding, start):
    """It is finite, so left padding averages even later values. A hybrid's other layers may read that."""
    shown = (
        torch.ones(padding.shape[1], 11).tril()[start:]
        * torch.nn.functional.pad(padding, (0, 11))[:, None, :11]
    )
    return added(shown[:, None].bool())


def long_cached(model, cache, own_mask=None):
    ids = torch.tensor([LONG])
    inputs = {"input_ids": ids, "position_ids": ids - LONG[0], "attention_mask": torch.ones_like(ids)}
    return in_steps(model, inputs, cache, [11, 12, 13, 16, 17], own_mask)


def generated(model, **options):
    """The scores of three new tokens after each text."""
    inputs = {name: _on(model, x) for name, x in batch(LEFT).items() if name != "position_ids"}
    options |= {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "disable_compile": True}
    found = model.generate(
        **inputs, **options, pad_token_id=0, output_logits=True, return_dict_in_generate=True
    )
    return torch.stack(found.logits)


def gradients(model, run):
    with torch.enable_grad():
        y = run(model)
        dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
        leaves = [x for x in model.parameters() if x.requires_grad]
        found = torch.autograd.grad(y, leaves, dy, materialize_grads=True)
    return torch.cat([x.flatten() for x in found])


def maps(model):
    found = model(input_ids=_on(model, torch.tensor(TEXTS[:1])), output_attentions=True, use_cache=False)
    has_sinks = any(
        name.endswith("sinks") for name, _ in model.named_parameters()
    )  # some maps leave them out
    return torch.cat([(x / x.sum(-1, keepdim=True) if has_sinks else x).flatten() for x in found.attentions])
