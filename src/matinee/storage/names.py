"""The names under which files hold a state's arrays. They are part of the format, and field names are not.

An array's name is the path to it, such as `networks.actor.head.weight`. So when a field is renamed or moved,
it gets an entry here. The order of a network's fields is part of the format too, as Adam's moments are one
flat vector in that order.
"""

import jax
from jaxtyping import PyTree

# By class and field. None leaves the field out of the path.
STORED_AS = {
    ("ActorQ", "encoder"): "vision",
    ("StochasticActor", "encoder"): "vision",
    ("Normalizers", "reward_offset"): "income",
    ("OffPolicyState", "schedule"): None,
    ("OffPolicyState", "returns_seen"): "extra",
    ("TrainingState", "monitors"): "watch",
}


def named(tree: PyTree, path: tuple[str, ...] = ()) -> dict[str, PyTree]:
    """A tree's leaves by their stored names, in the tree's order."""
    leaves: dict[str, PyTree] = {}
    for keys, child in jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree):
        if not keys:
            return {".".join(path): tree}
        name = _stored_name(type(tree), jax.tree_util.keystr(keys, simple=True))
        leaves |= named(child, path if name is None else (*path, name))
    return leaves


def _stored_name(owner: type, field: str) -> str | None:
    for kind in owner.__mro__:
        if kind.__module__.startswith("matinee.") and (kind.__name__, field) in STORED_AS:
            return STORED_AS[kind.__name__, field]
    return field
