"""Markdown tables and the numbers in them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def table(header: Sequence[str], rows: Iterable[Sequence[str]], num_labels: int = 1) -> str:
    """The first `num_labels` columns are set to the left, and the rest to the right."""
    rule = ["---"] * num_labels + ["--:"] * (len(header) - num_labels)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def number(value: float | None, suffix: str = "") -> str:
    """Three significant digits with no exponent, or a dash."""
    if value is None:
        return "-"
    rounded = float(f"{value:.3g}")
    return (f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:#.3g}") + suffix


def environment_line(environment: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in environment["versions"].items())
    return f"{environment['cores']} cores of {environment['processor']}; {versions}."


def publish(path: Path, sections: Iterable[str]) -> None:
    """Print a page, and write it to `path`."""
    page = "\n\n".join(sections) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page)
    print(page)
