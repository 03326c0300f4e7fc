"""Pytrees as users write them: dicts keep their order, and a list of numbers is one array."""

import difflib
import numbers
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import numpy as np

Path = tuple[Hashable, ...]


def map_leaves(function: Callable[[Path, Any], Any], tree: Any, path: Path = ()) -> Any:
    """Replace each leaf by `function(path, leaf)`, in the order in which they were written."""
    if type(tree) is dict:
        return {key: map_leaves(function, child, (*path, key)) for key, child in tree.items()}
    if _is_list_of_values(tree) or jax.tree_util.all_leaves([tree]):
        return function(path, tree)
    return jax.tree.map_with_path(
        lambda keys, child: map_leaves(function, child, (*path, _plain_key(keys[0]))),
        tree,
        is_leaf=lambda node: node is not tree,
    )


def leaves_by_path(tree: Any) -> dict[Path, Any]:
    """The leaves, in the order in which they were written."""
    leaves: dict[Path, Any] = {}
    map_leaves(leaves.setdefault, tree)
    return leaves


def display_name(path: Path, root: str = "x") -> str:
    """A name such as `mu` or `layers[0].w`. `root` stands in where no key names the value."""
    name = "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path)
    return name[1:] if name.startswith(".") else root + name


def entry_name(name: str, index: Iterable[int | np.integer]) -> str:
    """A name such as `theta[2, 0]`."""
    position = ", ".join(map(str, index))
    return f"{name}[{position}]" if position else name


def suggest_name(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the known name nearest to `name`, or else lists some."""
    names = list(dict.fromkeys(map(str, known)))
    by_lower_case = {known_name.lower(): known_name for known_name in names}
    if nearest := difflib.get_close_matches(str(name).lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"The names are: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def _plain_key(key: Any) -> Hashable:
    if isinstance(key, jax.tree_util.GetAttrKey):
        return key.name
    return key.idx if isinstance(key, jax.tree_util.SequenceKey) else key.key


def _is_list_of_values(node: Any) -> bool:
    """Whether `node` is a list of scalars, or of such lists of one length."""
    if type(node) is not list or not node:
        return False
    kinds = set(map(type, node))
    if kinds == {list}:
        return len(set(map(len, node))) == 1 and all(map(_is_list_of_values, node))
    return all(issubclass(kind, numbers.Number | np.generic | str | None) for kind in kinds)
