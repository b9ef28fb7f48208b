"""replicating.py FILE: fails if a claim that docs/results.md gives as replicating no longer does.

FILE holds what `tacet reproduce PAPER --json` printed. The list here must follow that page.
"""

import json
import sys
from pathlib import Path

REPLICATING = {
    "off-switch": [
        "recall: sm",
        "recall: sm_fir",
        "recall: pn_fir_tau",
        "mqar: one layer does it with fir, not without",
        "mqar: two layers of sm do it",
        "abstain: sparsemax_fir hallucinates",
        "abstain: entmax_fir:gain=2 hallucinates",
        "abstain: mass leaked by pn_fir_c",
    ],
    "afa": [
        "track: afa nears the Kalman filter",
        "track: recursive afa nears the Kalman filter",
        "track: afa beats sm_rope",
        "outliers: student weights beat none",
        "outliers: student weights beat the Kalman filter",
        "text: better at 8 times that length",
    ],
    "xsa": [
        "sm_xsa has a lower loss than sm at length 128",
        "sink_xsa has a lower loss than sink at length 32",
        "sink_xsa has a lower loss than sink at length 128",
    ],
    "oattention": [
        "it equals direct evaluation, to f32's rounding",
        "with attention alone closed, a zero token has an effect",
        "with all closed, it has none",
        "put under trained weights, it moves the loss by under 0.5%",
    ],
    "fourierqk": [
        "sm_fourier has a lower loss than sm",
        "shape=nyquist does harm",
        "a causal filter, morlet, does not beat sm by 0.02",
        "more leaks at band=16 than at 0.5",
        "more leaks at period=8 than at 64",
    ],
}

result = json.loads(Path(sys.argv[1]).read_text())
verdicts = {claim["claim"]: claim["verdict"] for claim in result["claims"]}
lost = [
    f"{result['paper']}, '{claim}': {verdicts.get(claim, 'it is no longer tested')}"
    for claim in REPLICATING.get(result["paper"], [])
    if not verdicts.get(claim, "").startswith("replicates")
]
sys.exit("\n".join(lost) or None)
