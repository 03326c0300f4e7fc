"""Imports point one way, and JAX's less stable parts stay where they are said to be."""

import ast
import graphlib
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]

# Each may import only from the lines above its own. docs/architecture.md shows the same order.
LAYERS = [
    ("errors", "cores", "extras", "streams", "trees"),
    ("arguments", "arrays"),
    ("numerics",),
    ("distributions", "kernels", "diagnostics"),
    ("models", "adaptation", "exact"),
    ("adapters", "gibbs", "approximate"),
    ("montecarlo",),
    ("sampling",),
    ("evaluation",),
    ("plots",),
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
# `Fit.to_arviz` is a method for the user's sake, and imports this when it is called.
BACKWARDS = {("bayesjax.sampling.fit", "bayesjax.evaluation.to_arviz")}
USERS_OF_JAX_EXTEND = {"bayesjax.models.jaxprs"}


class Import(NamedTuple):
    importer: str
    name: str
    """In full: `from a.b import c` gives a.b.c."""
    is_for_types: bool

    @property
    def module(self):
        return self.name if self.name in SOURCES else self.name.rpartition(".")[0]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports_in(importer, source):
    nodes = list(ast.walk(ast.parse(source)))
    guards = [x for x in nodes if isinstance(x, ast.If) and ast.unparse(x.test) == "TYPE_CHECKING"]
    for_types = [node for guard in guards for node in guard.body]
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{importer} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (Import(importer, prefix + x.name, node in for_types) for x in node.names)


def package_of(name):
    return name.split(".")[1]


def points_backwards(found):
    own, other = package_of(found.importer), package_of(found.name)
    return own != other and LEVELS.get(other, len(LAYERS)) >= LEVELS[own]


SOURCES = {module_name(path): path.read_text("utf-8") for path in ROOT.glob("bayesjax/**/*.py")}
del SOURCES["bayesjax"]  # The top level imports from everywhere.
IMPORTS = [found for item in SOURCES.items() for found in imports_in(*item)]
INTERNAL = [found for found in IMPORTS if found.name.startswith("bayesjax.")]


def test_every_package_has_a_place_in_the_order():
    assert set(map(package_of, SOURCES)) == set(LEVELS)


def test_packages_import_only_from_lower_layers():
    assert {(x.importer, x.module) for x in INTERNAL if points_backwards(x)} == BACKWARDS


@pytest.mark.parametrize(
    "source",
    [
        "from bayesjax.models.target import Target",
        "def late():\n    from bayesjax import sampling",
        "import bayesjax.distributions",
        "from bayesjax import sample",
    ],
)
def test_a_backward_import_is_noticed(source):
    (found,) = imports_in("bayesjax.kernels.hmc", source)
    assert points_backwards(found)


def test_no_modules_import_each_other_in_a_circle():
    graph = graphlib.TopologicalSorter()
    for found in INTERNAL:
        if not found.is_for_types and (found.importer, found.module) not in BACKWARDS:
            graph.add(found.importer, found.module)
    graph.prepare()


def test_no_private_name_of_ours_or_of_jax_is_imported():
    assert not [x for x in IMPORTS if x.name.startswith(("bayesjax.", "jax.")) and "._" in x.name]


def test_jax_extend_stays_in_its_modules():
    users = {found.importer for found in IMPORTS if found.name.startswith("jax.extend")}
    assert users == USERS_OF_JAX_EXTEND
