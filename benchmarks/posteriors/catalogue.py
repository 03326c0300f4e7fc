"""Finds each model's data and reference by name."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.posteriors import further, held_out, hierarchies, mixtures, regressions
from benchmarks.posteriors.garch import GARCH
from benchmarks.posteriors.gaussian_process import GP_POIS_REGR
from benchmarks.posteriors.posterior import Data, Posterior, Reference

_MODELS = {
    "eight_schools": hierarchies.EIGHT_SCHOOLS,
    "kidiq": regressions.KIDIQ,
    "ark": regressions.ARK,
    "garch": GARCH,
    "gauss_mix": mixtures.GAUSS_MIX,
    "hmm_example": mixtures.HMM_EXAMPLE,
    "sblrc": regressions.SBLRC,
    "logearn": regressions.LOGEARN,
    "radon": hierarchies.RADON,
    "gp_pois_regr": GP_POIS_REGR,
    "irt_2pl": hierarchies.IRT_2PL,
    "diamonds": regressions.DIAMONDS,
}
NAMES = tuple(_MODELS)
SIMULATED = further.MODELS | held_out.MODELS
FURTHER_NAMES = tuple(SIMULATED)

# Rubin (1981), "Estimation in parallel randomized experiments".
_BUILT_IN_DATA = {
    "eight_schools": {
        "y": [28, 8, -3, 7, -1, 1, 18, 12],
        "sigma": [15, 10, 16, 11, 9, 11, 10, 18],
    }
}
_HERE = Path(__file__).resolve().parent
_DEFAULT_DATABASE = _HERE.parents[2] / "shared" / "posteriors"


def available() -> tuple[str, ...]:
    """The names whose data can be found."""
    return tuple(name for name in NAMES if name in _BUILT_IN_DATA or _data_path(name).exists())


def load(name: str) -> Posterior:
    """The posterior called `name`, one of `NAMES` or `FURTHER_NAMES`."""
    if name in SIMULATED:
        return SIMULATED[name].bind(name, {}, _reference(name))
    if name not in _MODELS:
        raise ValueError(f"No posterior is called {name!r}. Choose from {', '.join(NAMES)}.")
    return _MODELS[name].bind(name, _read_fields(name), _reference(name))


def _summary(name: str) -> dict[str, Any]:
    return json.loads((_HERE / "reference" / f"{name}.json").read_text())


def _reference(name: str) -> Reference:
    rows = _summary(name)["parameters"]
    columns = (np.array([row[key] for row in rows]) for key in ("mean", "sd", "mcse_mean"))
    return Reference(tuple(row["name"] for row in rows), *columns)


def _data_path(name: str) -> Path:
    database = Path(os.environ.get("POSTERIORDB", _DEFAULT_DATABASE))
    return database / "posterior_database/data/data" / f"{_summary(name)['data']}.json.zip"


def _read_fields(name: str) -> Data:
    fields = _BUILT_IN_DATA.get(name) or _read_archive(_data_path(name))
    return {key: np.asarray(value, dtype=float) for key, value in fields.items()}


def _read_archive(path: Path) -> Data:
    if not path.exists():
        raise FileNotFoundError(
            f"{path} is missing. Set POSTERIORDB to a clone of github.com/stan-dev/posteriordb."
        )
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(path.stem))
