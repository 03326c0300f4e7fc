"""The manual lists every public name, each has a docstring, and every relative link resolves."""

import inspect
import json
import re
from pathlib import Path

import pytest

import bayesjax as bj

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "notebooks" / "README.md"]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)\)")


def exports(module=bj, path="bj"):
    """{path: {name: object}} for `module` and for each module that it exports."""
    found = {path: {}}
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            found |= exports(value, f"{path}.{name}")
        else:
            found[path][name] = value
    return found


def listed_names():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    _, *parts = re.split(r"^## `(.+)`$", text, flags=re.MULTILINE)
    return {
        path: re.findall(r"^\| \[`(\w+)`\]", section, re.MULTILINE)
        for path, section in zip(parts[::2], parts[1::2], strict=True)
    }


def has_docstring(value):
    # Dataclasses and named tuples that lack one are given their signature.
    return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__}(")


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """Of the page's headings, as GitHub makes them."""
    titles = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
    repeats = [slugs[:place].count(slug) for place, slug in enumerate(slugs)]
    return {f"{slug}-{n}" if n else slug for slug, n in zip(slugs, repeats, strict=True)}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = LINK.findall(re.sub(r"`[^`]*`", "", prose(page)))
    return [link for link in links if not re.match(r"\w+:", link) and not resolves(link)]


EXPORTS = exports()


def test_the_api_page_has_a_section_for_each_public_module():
    assert sorted(listed_names()) == sorted(EXPORTS)


@pytest.mark.parametrize("path", EXPORTS)
def test_the_api_page_lists_each_public_name_once_and_no_other(path):
    assert sorted(listed_names()[path]) == sorted(EXPORTS[path])


@pytest.mark.parametrize("path", EXPORTS)
def test_public_functions_and_classes_have_docstrings(path):
    named = {name: value for name, value in EXPORTS[path].items() if hasattr(value, "__name__")}
    assert [name for name, value in named.items() if not has_docstring(value)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    assert broken_links(page) == []


def test_the_link_check_finds_a_missing_file_and_a_missing_heading(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `bj.run(key)`, twice\n[`a`](#bjrunkey-twice) [b](page.md#comment) [c](gone.md)\n"
        "[d](https://example.org) `steps[0](key)`\n```python\n# comment\n```\n"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md"]


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_listed_and_stored_without_outputs(notebook):
    assert notebook.name in LINK.findall(prose(notebook.parent / "README.md"))
    assert not any(cell.get("outputs") for cell in json.loads(notebook.read_bytes())["cells"])
