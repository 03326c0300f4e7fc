"""A run as plain data, and its stored form: arrays, and one JSON text that describes them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesjax import trees
from bayesjax.diagnostics.moments import RunningMoments
from bayesjax.diagnostics.tally import Tally, tally_of
from bayesjax.models.target import Target
from bayesjax.sampling.keeping import DRAW, POSITION, STAT
from bayesjax.sampling.sampler import Arrays, Report, Settings
from bayesjax.sampling.storage.files import StorageError, read_arrays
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
    tally: Tally
    """Of the statistics, if no draws are kept. The columns then hold only the first of them."""
    fixed: Arrays = field(default_factory=dict)
    """Filled in by `parted_from`."""

    @property
    def num_draws(self) -> int:
        return int(self.tally["draws"]) if self.tally else num_draws_in(self.columns)

    @property
    def draws(self) -> Arrays:
        return {name: self.columns[DRAW + name] for name in self.paths}

    @property
    def stats(self) -> Arrays:
        named = self.columns.items()
        return {name.removeprefix(STAT): x for name, x in named if name.startswith(STAT)}

    def named_draws(self, target: Target | None, natural: Any = None) -> Arrays:
        """The kept draws. If only positions are stored, `natural` spares constraining them anew."""
        if target is None or self.keep is not None or self.paths:
            return self.draws
        return target.named(
            target.constrain(self.columns[POSITION]) if natural is None else natural
        )

    def parted_from(self, target: Target, faults: Iterable[str] = ()) -> "Record":
        """With all that the verdict takes from the target, and any further faults."""
        report = self.report.with_problems([*target.warnings, *faults], target.notes)
        return replace(self, report=report, fixed=target.fixed)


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
        raise StorageError(f"{path} was not written by bayesjax. It was left as it is.")
    description = json.loads(text)
    if description["version"] > VERSION:
        raise StorageError(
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
    groups["tally"] = record.tally
    for part in RunningMoments._fields:
        moments = record.moments.items()
        groups[f"moments.{part}"] = {name: np.asarray(getattr(m, part)) for name, m in moments}
    return description, groups


def record_from(description: dict[str, Any], groups: dict[str, Arrays], columns: Arrays) -> Record:
    report = Report(**description["report"])
    parts = [groups[f"moments.{part}"] for part in RunningMoments._fields]
    record = Record(
        Settings(**description["settings"]),
        description["dtype"],
        description["keep"],
        report._replace(notes=tuple(report.notes), faults=tuple(report.faults)),
        groups["snapshot"],
        columns,
        {name: tuple(path) for name, path in description["paths"].items()},
        {name: RunningMoments(*(part[name] for part in parts)) for name in parts[0]},
        groups["recent"],
        groups.get("tally", {}),
        groups["fixed"],
    )
    # A file without this group holds all of its statistics, and the totals go on from those.
    lacks_tally = "tally" not in groups and record.keep is not None and not record.paths
    return replace(record, tally=tally_of(record.stats)) if lacks_tally else record
