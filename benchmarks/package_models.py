"""Copy the networks of finished studies into the package, each with its card.

python benchmarks/package_models.py SYMMETRY_STUDY ATTENTION_STUDY ATTENTION_STUDY_ON_AUGERS_LIST
"""

import json
import sys
from pathlib import Path
from typing import Any

import xarray as xr

from uhecr import data, models

TARGET = Path(__file__).parents[1] / "uhecr" / "models" / "weights"
SHOWER_LIMITS = (
    "Trained on a parametric simulator of an Auger-like array with EPOS-LHC, so its resolutions "
    "are optimistic and its Xmax is not calibrated on real showers."
)
CONTROL_LIMITS = "A control of the symmetry study, which is not meant for predictions."
SKY_LIMITS = (
    "Trained on a parametric simulator. Its posterior holds only if the catalogue, the base field "
    "and the other settings of its scenario are true."
)


def rounded(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.4g}"))


def ship(
    folder: Path, name: str, shipped: str, command: str, history: xr.Dataset, **card: Any
) -> None:
    model = models.load(folder / "models" / name)
    if hasattr(model, "trained_range"):
        card["trained_range"] = model.trained_range.limits()
    records = {str(key): values.values.tolist() for key, values in history.fillna(0).items()}
    notes = {"command": command, "examples_seen": int(history["examples"][-1])}
    models.save(model, TARGET / shipped, True, notes | rounded(card) | {"history": records})


def read(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    summary = json.loads((folder / "summary.json").read_text())
    return data.ResultFolder.card(folder)["configuration"], summary


def showers(folder: Path) -> None:
    settings, summary = read(folder)
    flags = " ".join(f"--{key} {settings[key]}" for key in ("events", "epochs", "seed"))
    growth = data.open(folder / "results.zarr", "growth").isel(seed=0)
    for name in ("transformer", "hexconv", "equivariant", "shuffled_labels", "direction"):
        history, scores = (
            data.open(folder / f"histories/{name}.zarr")[["examples", "seconds", "loss"]],
            {},
        )
        if name in growth["run"]:
            history = history.assign(growth[["score", "score_low", "score_high"]].sel(run=name))
            scores["orbit_score"] = summary["orbits"][name]["score"]
        for target, found in summary["accuracy"].get(name, {}).items():
            scores[target] = {key: found[key] for key in ("resolution", "bias", "pull_width")}
        limits = SHOWER_LIMITS if name in summary["accuracy"] else CONTROL_LIMITS
        command = f"python -m uhecr.benchmarks.symmetry {flags}"
        ship(
            folder,
            name,
            f"shower-{name.replace('_', '-')}",
            command,
            history,
            scores=scores,
            limits=limits,
        )


def sky(folder: Path, shipped: str, flags: str = "") -> None:
    settings, summary = read(folder)
    flags = " ".join(f"--{key} {settings[key]}" for key in ("skies", "seed")) + flags
    command = f"python -m uhecr.benchmarks.attention {flags}"
    names = ("auc", "auc_limit", "posterior_error", "error_over_exact", "coverage_68")
    history = data.open(folder / "histories/sky.zarr")[["examples", "seconds", "loss"]]
    scores = {name: summary[name] for name in names}
    ship(folder, "sky", shipped, command, history, scores=scores, limits=SKY_LIMITS)


if __name__ == "__main__":
    showers(Path(sys.argv[1]))
    sky(Path(sys.argv[2]), "sky")
    sky(Path(sys.argv[3]), "sky-auger", " --real AUGERS_LIST")
