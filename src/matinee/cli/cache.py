"""Keeping compiled code between commands."""

import os
import re
from pathlib import Path

from matinee.runtime import garbage

MAX_BYTES = 2**29
DAMAGED = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def use_compilation_cache() -> None:
    """Cache in the user's own cache folder, unless they have chosen another for JAX."""
    with garbage.paused():
        import jax
        import platformdirs

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU, used or not
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("matinee") / "jax"))
        jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def heals(warning: str) -> bool:
    """If JAX warns of a damaged entry, delete those of its name. JAX never writes over one that exists."""
    if not (damaged := DAMAGED.match(warning)):
        return False
    import jax

    try:
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{damaged[1]}-*"):
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return True
