"""A run as plain data, and its stored form: arrays, and one JSON text that describes them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bayesjax import trees
from bayesjax.diagnostics.moments import RunningMoments
from bayesjax.errors import ModelError
from bayesjax.sampling.keeping import DRAW, STAT
from bayesjax.sampling.sampler import Arrays, Report, Settings
from bayesjax.sampling.storage.files import read_arrays
from bayesjax.sampling.storage.stores import num_draws_in

FORMAT, VERSION = "bayesjax run", 1


@dataclass(frozen=True, eq=False)
class Record:
    settings: Settings
    dtype: str
    keep: Any
    """`Keeper.signature`."""
    report: Report
    snapshot: Arrays
    columns: Arrays
    paths: dict[str, trees.Path]
    moments: dict[str, RunningMoments]
    recent: Arrays
    """The position and log density at the last few transitions of the first few chains."""
    fixed: Arrays = field(default_factory=dict)
    """Filled in when the record is parted from its target, as are the target's own problems."""

    @property
    def num_draws(self) -> int:
        return num_draws_in(self.columns)

    @property
    def draws(self) -> Arrays:
        return {name: self.columns[DRAW + name] for name in self.paths}

    @property
    def stats(self) -> Arrays:
        named = self.columns.items()
        return {name.removeprefix(STAT): x for name, x in named if name.startswith(STAT)}


def pack(description: dict[str, Any], groups: dict[str, Arrays]) -> Arrays:
    """Users' names go in the JSON alone, so that any text will do."""
    arrays = {
        f"{group}-{number}": array
        for group, named in groups.items()
        for number, array in enumerate(named.values())
    }
    names = {group: list(named) for group, named in groups.items()}
    content = {"format": FORMAT, "version": VERSION, **description, "arrays": names}
    return {"description": np.array(json.dumps(content, default=str)), **arrays}


def unpack(path: Path) -> tuple[dict[str, Any], dict[str, Arrays]]:
    arrays = read_arrays(path)
    text = str(arrays.get("description"))
    if not text.startswith(f'{{"format": "{FORMAT}"'):
        raise ModelError(f"{path} was not written by bayesjax. It was left as it is.")
    description = json.loads(text)
    if description["version"] > VERSION:
        raise ModelError(
            f"{path} has format version {description['version']}, and this bayesjax reads up to "
            f"{VERSION}. Upgrade bayesjax."
        )
    groups = {
        group: {name: arrays[f"{group}-{number}"] for number, name in enumerate(names)}
        for group, names in description["arrays"].items()
    }
    return description, groups


def describe(record: Record) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """All but the columns."""
    description = {
        "settings": asdict(record.settings),
        "dtype": record.dtype,
        "keep": record.keep,
        "report": record.report._asdict(),
        "paths": record.paths,
    }
    groups = {"snapshot": record.snapshot, "recent": record.recent, "fixed": record.fixed}
    for part in RunningMoments._fields:
        moments = record.moments.items()
        groups[f"moments.{part}"] = {name: np.asarray(getattr(m, part)) for name, m in moments}
    return description, groups


def record_from(description: dict[str, Any], groups: dict[str, Arrays], columns: Arrays) -> Record:
    report = Report(**description["report"])
    parts = [groups[f"moments.{part}"] for part in RunningMoments._fields]
    return Record(
        Settings(**description["settings"]),
        description["dtype"],
        description["keep"],
        report._replace(notes=tuple(report.notes), faults=tuple(report.faults)),
        groups["snapshot"],
        columns,
        {name: tuple(path) for name, path in description["paths"].items()},
        {name: RunningMoments(*(part[name] for part in parts)) for name in parts[0]},
        groups["recent"],
        groups["fixed"],
    )
