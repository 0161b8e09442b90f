"""`load`."""

import os
from typing import Any

from matinee.errors import UsageError
from matinee.policy.policy import Policy
from matinee.storage.files import BEST, POLICY, PathLike, as_path
from matinee.storage.policy_file import load_policy


def load(path: PathLike, *, best: bool = False, network: Any = None) -> Policy:
    """The policy in a run folder or a policy file.

    `best` takes the folder's best by `eval_every`. `network` names your own torso or class of
    networks again, if it had one, or both as `(Class, torso)`.
    """
    file = as_path("path", path)
    if file.is_dir():
        file /= BEST if best else POLICY
    elif best and file.name != BEST:
        raise UsageError(f"best needs a run folder, and {file} is none.")
    if not file.is_file():
        raise UsageError(
            f"There is no policy at {file}." + best * " A run keeps its best only with eval_every."
        )
    return Policy(*load_policy(file, network))


def loaded(policy: Any) -> Any:
    """A policy that may be given by its path."""
    return load(policy) if isinstance(policy, str | os.PathLike) else policy
