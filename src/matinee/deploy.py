"""`export` and `watch`: a trained policy as an ONNX file, in a window, or on video."""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from matinee.api import load
from matinee.config.settings import COUNT, SEED, STEP_LIMIT, Setting
from matinee.envs.source import Backend, EnvLike
from matinee.errors import UsageError, import_extra
from matinee.runs.files import PathLike, destination, make_folder, replacing
from matinee.runs.screens import RECORDERS, Ended
from matinee.runs.watch import stage
from matinee.training.evaluation import play
from matinee.training.policy import Policy


def export(policy: Policy | PathLike, file: PathLike) -> Path:
    """Write a policy, or the one in a run folder, as an ONNX model: raw observations in, real actions out."""
    path, policy = destination("file", file, [".onnx"]), _loaded(policy)
    if not isinstance(policy, Policy):
        raise UsageError(f"export needs a policy such as run.policy, not a {type(policy).__name__}.")
    import_extra("onnx", "onnx")
    from matinee.runs.export.model import onnx_model

    model = onnx_model(policy)
    make_folder(path.parent)
    with replacing(path) as unfinished:
        unfinished.write_bytes(model.SerializeToString())
    return path


def watch(
    policy: Callable[[Any], Any] | PathLike,
    env: EnvLike,
    *,
    video: PathLike | None = None,
    episodes: int = 1,
    seed: int = 0,
    max_steps: int = 10_000,
    fps: float | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    backend: Backend = "gymnasium",
    verbose: bool = False,
) -> list[float]:
    """Show a policy in a window, or record it to `video`, a .gif or .mp4 file. Gives each episode's return.

    `policy` may also be a run folder, or any function from an observation to an action. An episode that
    lasts `max_steps` is cut there. `fps` is the steps shown per second, by default the environment's own.
    """
    episodes, seed = COUNT.check("episodes", episodes), SEED.check("seed", seed)
    max_steps = STEP_LIMIT.check("max_steps", max_steps)
    fps = None if fps is None else Setting(low=0.1, high=10_000, type=float).check("fps", fps)
    path = None if video is None else destination("video", video, RECORDERS)
    if not callable(actor := _loaded(policy)):
        raise UsageError(f"watch needs a policy such as run.policy, not a {type(policy).__name__}.")
    returns: list[float] = []
    with stage(actor, env, env_kwargs, backend, path, fps) as envs, contextlib.suppress(Ended):
        for episode in range(episodes):
            result = play(envs, actor, envs.size, np.random.SeedSequence([seed, 3, episode]), max_steps)
            returns.append(result.mean)
            if verbose:
                print(f"Episode {episode + 1}: return {result.mean:.5g} in {result.lengths.max():,} steps")
    return returns


def _loaded(policy: Any) -> Any:
    return load(policy) if isinstance(policy, str | os.PathLike) else policy
