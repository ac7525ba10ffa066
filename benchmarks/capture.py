"""Time and peak memory of attention capture.

    OMP_NUM_THREADS=1 python benchmarks/capture.py

Each memory case runs in a process of its own, and counts the imports too.
"""

import resource
import subprocess
import sys
import time

import numpy as np
import nystrom_attention
import torch
from timing import best_seconds, print_table

from uhecr import interpret


def exact_skies() -> None:
    layer = torch.nn.TransformerEncoderLayer(4, 1, 8, batch_first=True)
    interpret.attention(layer, torch.randn(1000, 4000, 4), batch_size=4)


def long_exact() -> None:
    layer = torch.nn.TransformerEncoderLayer(64, 8, 128, batch_first=True)
    interpret.attention(layer, torch.randn(1, 40_000, 64))


def long_nystrom() -> None:
    layer = nystrom_attention.NystromAttention(64, dim_head=8, num_landmarks=64)
    interpret.attention(layer, torch.randn(1, 40_000, 64))


CASES = {
    "1,000 samples of 4,000 tokens, exact attention, one head": exact_skies,
    "40,000 tokens, exact attention, eight heads": long_exact,
    "40,000 tokens, stock Nyström attention, eight heads": long_nystrom,
}


def against_return_attn(tokens: int, landmarks: int) -> dict[str, str]:
    layer = nystrom_attention.NystromAttention(64, dim_head=8, num_landmarks=landmarks).eval()
    x = torch.randn(1, tokens, 64)

    @torch.no_grad()
    def library() -> np.ndarray:
        sums = layer(x, return_attn=True)[1][..., -tokens:, -tokens:].sum(dim=2)
        return (sums / sums.sum(dim=-1, keepdim=True)).numpy()

    np.testing.assert_allclose(interpret.attention(layer, x)[0], library(), rtol=1e-3)
    ours, theirs = best_seconds(lambda: interpret.attention(layer, x)), best_seconds(library, 3)
    return {
        "Tokens": f"{tokens:,}",
        "Landmarks": str(landmarks),
        "`attention`": f"{1e3 * ours:.0f} ms",
        "`return_attn`": f"{1e3 * theirs:.0f} ms",
        "Ratio": f"{theirs / ours:.1f}x",
    }


def main() -> None:
    if len(sys.argv) > 1:
        start = time.process_time()
        CASES[sys.argv[1]]()
        print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        return
    rows = []
    for case in CASES:  # first, since a child inherits its parent's peak
        seconds, peak = map(
            float, subprocess.check_output([sys.executable, __file__, case]).split()
        )
        rows.append(
            {"Work": case, "CPU time": f"{seconds:.0f} s", "Peak memory": f"{peak / 1024:.0f} MiB"}
        )
    print_table(rows)
    print_table(
        [against_return_attn(*size) for size in ((400, 64), (4000, 32), (4000, 64), (8000, 64))]
    )


if __name__ == "__main__":
    main()
