"""tacet.patch under every family of transformers that can be built small: the same result, or a refusal.

Under `sm` each pass must equal the unpatched model's. Under the other variants it must equal their own plain
pass, wherever the unpatched model's does.

    python3 tests/python/all_families.py [--results FILE] [FAMILY...]

Each family runs in a process of its own. Those that FILE holds are not run again, unless they are named.
"""

import argparse
import collections
import copy
import functools
import gc
import json
import multiprocessing
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import families
import passes
import tacet
import torch
import transformers
from passes import LEFT, LONG, MIDDLE, RIGHT, alone, cached, dynamic_cache, padded, static_cache

VARIANTS = ["sm", "sm_fir", "fox", "placed"]
PLACED = "softmax(s * log(2 + i) - (j == 0) - 0.2 * abs(lag))"
FAULTS = ("DIFFERS", "CRASHES")
TOLERANCE = 1e-3


def long_alone(model):
    return alone(model, [LONG])


def alone_gradients(model):
    return passes.gradients(model, alone)


def uncached(model):
    return passes.generated(model, use_cache=False)


def under_own_mask(model):
    return cached(model, static_cache(model), LEFT, passes.mask_for_static_cache)


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        loaded = type(model).from_pretrained(folder)
        is_patched = any(hasattr(module, "tacet") for module in model.modules())
        return alone(tacet.patch(loaded) if is_patched else loaded)


# Each pass, and the plain one that it should equal.
PASSES = {
    "plain": (alone, alone),
    "left padding": (lambda model: padded(model, LEFT), alone),
    "right padding": (lambda model: padded(model, RIGHT), alone),
    "middle padding": (lambda model: padded(model, MIDDLE), alone),
    "packed": (passes.packed, alone),
    "flattened": (passes.flattened, alone),
    "tree": (passes.tree, alone),
    "dynamic cache": (lambda model: cached(model, dynamic_cache(model), MIDDLE), alone),
    "static cache": (lambda model: cached(model, static_cache(model)), alone),
    "own mask": (under_own_mask, alone),
    "past a window": (lambda model: passes.long_cached(model, dynamic_cache(model)), long_alone),
    "past a window, all kept": (
        lambda model: passes.long_cached(model, transformers.DynamicCache()),
        long_alone,
    ),
    "chunked prefill": (
        lambda model: passes.generated(model, cache_implementation="static", prefill_chunk_size=5),
        uncached,
    ),
    "gradients": (lambda model: passes.gradients(model, lambda model: padded(model, RIGHT)), alone_gradients),
    "saved": (reloaded, alone),
}


def error_between(found, expected):
    if found.shape != expected.shape:
        return float("inf")
    return float((found - expected).norm() / expected.norm())


def is_same(found, expected, tolerance=TOLERANCE):
    return found is not None and expected is not None and error_between(found, expected) <= tolerance


def is_refusal(error):
    """Whether the package raised it on purpose."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return isinstance(error, (NotImplementedError, ValueError)) and Path(last.filename).parent.name == "tacet"


def outcome(compare):
    try:
        error = compare()
    except Exception as caught:
        where = traceback.extract_tb(caught.__traceback__)[-1]
        if is_refusal(caught):
            return f"refused: {caught}"
        return f"CRASHES: {caught!r:.300} at {Path(where.filename).name}:{where.lineno}"
    return "same" if error <= TOLERANCE else f"DIFFERS: by {error:.2g}"


def unless_it_fails(run, model):
    try:
        return run(model)
    except Exception:
        return None


def patched(model, variant):
    model = tacet.patch(copy.deepcopy(model), variant)
    for name, parameter in model.named_parameters():
        if ".tacet." in name:
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def check(model):
    """By variant, and then by pass. A pass that the unpatched model cannot make is left out."""
    unpatched = copy.deepcopy(model)  # a pass may leave state behind
    theirs = functools.cache(lambda run: unless_it_fails(run, unpatched))
    results = {}
    for variant in VARIANTS:
        made = []
        first = outcome(lambda: made.append(patched(model, variant)) or 0)  # noqa: B023
        results[variant] = check_variant(model, theirs, made[0], variant) if made else {"patch": first}
    return results


def check_variant(model, theirs, ours, variant):
    own = functools.cache(lambda run: run(ours))
    results = {}
    for name, (run, plain) in PASSES.items():
        # Unpatched, a model may ignore the documents that `cu_seq_lens_q` marks, or not survive saving.
        if variant == "sm" and name not in ("flattened", "saved"):
            expected = theirs(run)
            if expected is not None and expected.isfinite().all():
                results[name] = outcome(lambda: error_between(own(run), expected))  # noqa: B023
        elif is_same(theirs(run), theirs(plain), TOLERANCE / 20):
            results[name] = outcome(lambda: error_between(own(run), own(plain)))  # noqa: B023
    if variant == "sm":
        eager = copy.deepcopy(model)
        eager.set_attn_implementation("eager")
        expected = unless_it_fails(passes.maps, eager)
        if expected is not None and is_same(alone(eager), theirs(alone)):
            results["maps"] = outcome(lambda: error_between(passes.maps(ours), expected))
    elif results.get("plain") == "same" and is_same(own(alone), theirs(alone), 1e-6):
        results["plain"] = "DIFFERS: the variant changed nothing"
    return results


def run_family(family, head, pipe):
    try:
        model = families.build(family, head)
    except families.NotSmall as error:
        pipe.send({"unbuilt": f"{error}"[:300]})
        return
    pipe.send("built")
    with torch.no_grad():
        pipe.send(check(model))


def in_own_process(family, head):
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=run_family, args=(family, head, writer))
    process.start()
    writer.close()
    results = {"unbuilt": "the process died or hung"}
    try:
        while reader.poll(600):
            results = reader.recv()
            if results == "built":
                results = {"sm": {"patch": "CRASHES: the process died or hung"}}
    except EOFError:
        pass
    process.kill()
    process.join()
    return results


def faults_of(results):
    checks = {} if "unbuilt" in results else results
    return [
        f"{variant}, {name}: {found}"
        for variant, by_pass in checks.items()
        for name, found in by_pass.items()
        if found.startswith(FAULTS)
    ]


def report(all_results):
    built = [results for results in all_results.values() if "unbuilt" not in results]
    print(f"\n{len(built)} of {len(all_results)} models could be built small.\n")
    print(
        "| Variant | Models patched | Refused by `patch` | Passes the same | Refused | Different | Crashed |"
    )
    print("|---|---|---|---|---|---|---|")
    for variant in VARIANTS:
        counts = collections.Counter()
        for results in built:
            by_pass = results.get(variant, {})
            counts["patched"] += bool(by_pass) and "patch" not in by_pass
            for name, found in by_pass.items():
                kind = found.split(":")[0]
                counts["at once" if (name, kind) == ("patch", "refused") else kind] += 1
        cells = [str(counts[kind]) for kind in ("patched", "at once", "same", "refused", *FAULTS)]
        print(f"| `{variant}` | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="a model_type, such as llama")
    parser.add_argument("--results", type=Path, metavar="FILE", help="keeps the results, as JSON")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(families.FAMILIES):
        parser.error(f"transformers has no family {', '.join(sorted(unknown))}")
    kept = (
        json.loads(arguments.results.read_text()) if arguments.results and arguments.results.exists() else {}
    )

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    tacet.define("placed", PLACED)
    with torch.no_grad():
        check(families.build("llama"))  # so that no process has to import what all need
    gc.freeze()  # or each would copy all memory

    all_results = {}
    for family in arguments.families or families.FAMILIES:
        for head in families.heads_of(family):
            name = f"{family} ({head})"
            if arguments.families or name not in kept:
                kept[name] = in_own_process(family, head)
            all_results[name] = kept[name]
            for fault in faults_of(kept[name]):
                print(f"{name}: {fault}", flush=True)
            if arguments.results:
                arguments.results.with_suffix(".new").write_text(json.dumps(kept, indent=1))
                arguments.results.with_suffix(".new").replace(arguments.results)
    gc.unfreeze()
    report(all_results)
    return any(faults_of(results) for results in all_results.values())


if __name__ == "__main__":
    sys.exit(main())
