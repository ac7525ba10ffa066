"""The paper's claims, judged by the attention study's numbers."""

from typing import Any

import numpy as np
import xarray as xr

from uhecr.benchmarks.study import Results, quote

# A peak nearer to a source than one pixel of the map cannot be told from it.
_PIXEL = 7.3


def _row(claim: str, evidence: str, holds: bool, fails: bool) -> dict[str, str]:
    verdict = "agree" if holds else "disagree" if fails else "undecided"
    return {"Claim": claim, "Ours, with 95% interval": evidence, "Verdict": verdict}


def claims(results: Results) -> list[dict[str, str]]:
    """Return the table of the paper's four claims."""
    heads, untrained = (results["heads"].sel(run=run) for run in ("trained", "untrained"))
    focused = (heads["concentration_low"] > untrained["concentration_high"].max()) & (
        heads["p_value"] <= 0.05
    )
    others = heads["head"] != heads["other_head"]
    overlap = xr.Dataset(
        {n: heads[n].where(others).mean() for n in ("overlap", "overlap_low", "overlap_high")}
    )
    chance = float(untrained["overlap"].where(others).mean())
    distinct, total = bool(overlap["overlap_high"] < chance), heads.sizes["head"]
    rows = [
        _row(
            "Each head specialises on a region",
            f"{int(focused.sum())} of {total} heads are more concentrated than any untrained one; "
            f"mean overlap {quote(overlap, 'overlap')}, untrained {chance:.2f}",
            bool(focused.all()) and distinct,
            not (distinct and focused.sum() > total / 2),
        )
    ]

    off, on = heads["source_distance_low"] > _PIXEL, heads["source_distance_high"] <= _PIXEL
    rows.append(
        _row(
            "The peaks lie off the sources",
            f"{int(off.sum())} of {total} peaks lie over a pixel from every source; median "
            "distance "
            + quote(
                heads[["source_distance", "source_distance_low", "source_distance_high"]].median(),
                "source_distance",
                0,
            )
            + "°",
            bool(off.sum() > total / 2),
            bool(on.sum() >= total / 2),
        )
    )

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
    ours, limit = (
        results["all_heads"].sel(run="trained"),
        results["best_classifier"].sel(knowing="prior"),
    )
    ratios = results["separation"]["ratio"].sel(run="trained")
    error, coverage = results["contraction"], results["calibration"].sel(credibility=0.68)
    reached = float((ours["auc"] - 0.5) / (limit["auc"] - 0.5))
    verdict = (
        "Averaged over the heads, attention tells signal from background with an AUC of "
        f"{quote(ours, 'auc', 3)}. The best classifier that does not know the field reaches "
        f"{quote(limit, 'auc', 3)}, so that is {reached:.0%} of the possible excess over chance. "
        f"The posterior's error is {quote(error, 'total_error')} of the prior's width, and "
        f"{quote(results['against_exact'], 'error_ratio', 1)} times the exact posterior's. Its "
        f"68% intervals cover {quote(coverage, 'coverage', 1, 100)}% of the truths."
    )
    return {
        "verdict": verdict,
        "claims": claims(results),
        "auc": float(ours["auc"]),
        "auc_limit": float(limit["auc"]),
        "share_of_limit": reached,
        "head_ratios": ratios.values.tolist(),
        "heads_with_twice_the_attention": int(np.sum(ratios.values >= 2)),
        "posterior_error": float(error["total_error"]),
        "error_over_exact": float(results["against_exact"]["error_ratio"]),
        "coverage_68": float(coverage["coverage"]),
        "training_skies": int(results["history"]["examples"][-1]),
        "training_seconds": float(results["history"]["seconds"][-1]),
    }
