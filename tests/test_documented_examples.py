"""The Python examples of the README and the manual run as written."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_the_examples_of_a_page_run_without_a_warning(page):
    exec("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), {})


def test_the_demo_prints_a_summary_and_converges(capsys):
    runpy.run_path(str(ROOT / "examples" / "eight_schools.py"))
    printed = capsys.readouterr().out
    assert re.search(r"^tau +3\.", printed, re.MULTILINE) and "Converged." in printed
