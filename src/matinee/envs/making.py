"""Making one copy of an environment, inside its wrappers and any adapter that it needs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matinee.envs.adapters import suites
from matinee.envs.adapters.old_gym import up_to_date
from matinee.envs.generators import seed_globals
from matinee.envs.vector import with_traceback
from matinee.envs.wrapping import Wrapper, around
from matinee.errors import MatineeError, UsageError


def adapted(env: object, wrappers: Sequence[Wrapper], is_ours: bool = False) -> Any:
    """Wrappers get a suite's environment as the suite made it, and any other with Gymnasium's interface."""
    env = around(env if suites.suite_of(env) else up_to_date(env, is_ours), wrappers)
    return suites.adapted(env) if suites.suite_of(env) else env


def make(name: str, factory: Callable[..., Any], wrappers: Sequence[Wrapper], /, **kwargs: object) -> Any:
    try:
        return adapted(factory(**kwargs), wrappers, is_ours=True)
    except MatineeError:
        raise
    except Exception as error:
        failure = UsageError(f"Could not make {name}. {type(error).__name__}: {error}")
        raise with_traceback(failure, error) from error


def seeded_copy[T](make: Callable[..., T], seed: Sequence[int], slot: int = 0, /, **kwargs: object) -> T:
    """A constructor may draw from the global generators, so each slot's copy is made from its own seed."""
    seed_globals(int(np.random.SeedSequence([*seed, slot]).generate_state(1)[0]))
    return make(**kwargs)
