"""The paper's claims, judged by the attention study's numbers."""

from typing import Any

import numpy as np
import xarray as xr

from uhecr.benchmarks.study import Results, quote

# A peak nearer to a source than one pixel of the map cannot be told from it.
_PIXEL = 7.3
# A head has a region if its attention leaves out, in effect, this share of the visible sky.
_CONCENTRATION = 0.25


def _row(
    claim: str, evidence: str, holds: bool, fails: bool, neither: str = "undecided"
) -> dict[str, str]:
    verdict = "agree" if holds else "disagree" if fails else neither
    return {"Claim": claim, "Ours, with 95% interval": evidence, "Verdict": verdict}


def claims(results: Results) -> list[dict[str, str]]:
    """Return the table of the paper's four claims, as far as the skies' labels allow."""
    heads, untrained = (results["heads"].sel(run=run) for run in ("trained", "untrained"))
    least = max(_CONCENTRATION, float(untrained["concentration_high"].max()))
    focused = (heads["concentration_low"] > least) & (heads["p_value"] <= 0.05)
    others = heads["head"] != heads["other_head"]
    overlap = xr.Dataset(
        {n: heads[n].where(others).mean() for n in ("overlap", "overlap_low", "overlap_high")}
    )
    chance = float(untrained["overlap"].where(others).mean())
    distinct, total = bool(overlap["overlap_high"] < chance), heads.sizes["head"]
    rows = [
        _row(
            "Each head specialises on a region",
            f"{int(focused.sum())} of {total} heads have a concentration over {least:.2f}; "
            f"mean overlap {quote(overlap, 'overlap')}, untrained {chance:.2f}",
            bool(focused.all()) and distinct,
            not (distinct and focused.any()),
            "in part",
        )
    ]

    if "source_distance" in heads:
        # A flat map has a highest pixel too, which means nothing.
        heads = heads.isel(head=focused.values) if focused.any() else heads
        total, decided = heads.sizes["head"], bool(focused.any())
        off, on = heads["source_distance_low"] > _PIXEL, heads["source_distance_high"] <= _PIXEL
        median = heads[["source_distance", "source_distance_low", "source_distance_high"]].median()
        evidence = (
            f"{int(off.sum())} of {total} peaks{' of those heads' * decided} lie over a pixel from "
            f"every source; median distance {quote(median, 'source_distance', 0)}°"
        )
        holds, fails = bool(off.sum() > total / 2), bool(on.sum() >= total / 2)
        rows.append(
            _row("The peaks lie off the sources", evidence, holds and decided, fails and decided)
        )
    if "all_heads" not in results:
        return rows

    ours, control = (results["all_heads"].sel(run=run) for run in ("trained", "untrained"))
    rows.append(
        _row(
            "Signal gets more attention than background",
            f"ratio {quote(ours, 'ratio')}, AUC {quote(ours, 'auc', 3)}; untrained AUC "
            f"{quote(control, 'auc', 3)}; against matched background, ratio "
            f"{quote(ours, 'matched_ratio')}",
            bool(ours["ratio_low"] > 1 and ours["auc_low"] > max(0.5, float(control["auc_high"]))),
            bool(ours["auc_high"] <= max(0.5, float(control["auc_low"]))),
        )
    )

    ranking = results["attributions"].sel(weights="trained")
    names = [str(name) for name in ranking["feature"].values]
    rows.append(
        _row(
            "Importance: " + " > ".join(names),
            ", ".join(f"{name} {quote(ranking.sel(feature=name), 'importance')}" for name in names),
            bool((ranking["lead_low"] > 0).all()),
            bool((ranking["lead_high"] < 0).any()),
        )
    )
    return rows


def summary(results: Results) -> dict[str, Any]:
    """Return the headline numbers, and a verdict in words."""
    error, coverage = results["contraction"], results["calibration"].sel(credibility=0.68)
    words: list[str] = []
    numbers: dict[str, Any] = {}
    if "all_heads" in results:
        ours, by_head = (results[name].sel(run="trained") for name in ("all_heads", "separation"))
        words.append(
            "Averaged over the heads, attention tells signal from background with an AUC of "
            f"{quote(ours, 'auc', 3)}."
        )
        numbers |= {
            "auc": float(ours["auc"]),
            "head_ratios": by_head["ratio"].values.tolist(),
            "heads_with_twice_the_attention": int(np.sum(by_head["ratio"].values >= 2)),
        }
    if "all_heads" in results and "best_classifier" in results:
        paired, limit = (results["best_classifier"].sel(knowing=k) for k in ("attention", "prior"))
        reached = float((paired["auc"] - 0.5) / (limit["auc"] - 0.5))
        words.append(
            f"On {limit.attrs['skies']:,} skies, the best classifier of single particles that does "
            f"not know the field reaches {quote(limit, 'auc', 3)}, and attention {reached:.0%} of "
            "its excess over chance."
        )
        numbers |= {"auc_limit": float(limit["auc"]), "share_of_limit": reached}
    words.append(
        f"The posterior's error is {quote(error, 'total_error')} of the prior's width, and its 68% "
        f"intervals cover {quote(coverage, 'coverage', 1, 100)}% of the truths."
    )
    if exact := results.get("against_exact"):
        words.append(
            f"On {exact.attrs['skies']} skies its error is {quote(exact, 'error_ratio', 1)} times "
            "the exact posterior's."
        )
        numbers["error_over_exact"] = float(exact["error_ratio"])
    return {
        "verdict": " ".join(words),
        "claims": claims(results),
        **numbers,
        "posterior_error": float(error["total_error"]),
        "coverage_68": float(coverage["coverage"]),
        "training_skies": int(results["history"]["examples"][-1]),
        "training_seconds": float(results["history"]["seconds"][-1]),
    }
