"""`imitate`."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from matinee.config.base import Config
from matinee.config.env_record import EnvRecord
from matinee.config.on_policy import PPO
from matinee.config.options import Options
from matinee.config.settings import SEED, Setting
from matinee.config.start_record import StartRecord
from matinee.envs.opening import open_env
from matinee.envs.source import Backend, EnvLike
from matinee.envs.wrapping import Wrapper, wrapped
from matinee.errors import UsageError
from matinee.imitation.cloning import clone
from matinee.imitation.dagger import TEACHERS_SHARE, dagger
from matinee.imitation.datasets import is_dataset, open_dataset, spaces_of
from matinee.imitation.recording import Recorder
from matinee.policy.policy import Policy
from matinee.runtime.signals import deferred_interrupts
from matinee.storage.description import Description
from matinee.storage.files import CONFIG, POLICY, SEARCH, SWEEP, PathLike, as_path, write_text
from matinee.storage.folder import refuse_occupied
from matinee.training.program import Program
from matinee.training.start import Demos, Start, is_function

USUAL_CONFIG = PPO(hidden=(128, 128), activation="relu")
STEPS = Setting(low=10, high=10**7, type=int)


def imitate(
    demos: Demos,
    env: EnvLike = None,
    *,
    steps: int = 20_000,
    config: Config = USUAL_CONFIG,
    seed: int = 0,
    out: PathLike | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    backend: Backend = "auto",
) -> Policy:
    """Clone a teacher: a Minari dataset, or a function from an observation to an action, which needs `env`.

    A function is asked for `steps` steps, most of them in states that the clone reaches. `config` chooses the
    networks, as `mt.PPO(frames=3)` does, and their critic stays untrained. `out` is a folder for the policy.
    """
    steps, seed = STEPS.check("steps", steps), SEED.check("seed", seed)
    if not isinstance(config, Config):
        raise UsageError(f"config must be one such as mt.PPO(hidden=(64, 64)), not {config!r}.")
    folder = None if out is None else as_path("out", out).absolute()
    if folder:
        refuse_occupied(folder, SWEEP, SEARCH)
    if env is None and (is_function(demos) or not is_dataset(demos)):
        raise UsageError("Only a Minari dataset can be cloned without an environment. Give one to play in.")
    config, record = config.replace(steps=max(config.steps, steps)).resolve(None), EnvRecord(registered=False)
    with contextlib.ExitStack() as stack:
        if env is None:
            demos = open_dataset(demos)
            spaces = spaces_of(demos)
        else:
            source = stack.enter_context(open_env(wrapped(env, wrappers), env_kwargs, backend, seed=(seed,)))
            spaces, record = source.spaces, source.record
        start, program = Start(StartRecord()).with_demos(demos, spaces), Program.of(config, spaces)
        spaces, rng = program.spaces, np.random.default_rng(seed)
        networks = program.algorithm(config, spaces).make_networks(rng)
        stopping = stack.enter_context(deferred_interrupts())
        if start.logs:
            policy = Policy(
                *clone(networks, config, spaces, start.logs.steps, rng, stopping).weights, start.logs.masked
            )
            start = start.as_carried_out("cloned", 0)
        else:
            assert start.teacher
            envs = source.vector(source.count_for(1) or 1, spaces.exact())
            recorder = Recorder(envs, spaces, start.teacher, seed, stopping)
            shown = recorder.record(int(TEACHERS_SHARE * steps))
            policy, data = dagger(networks, config, recorder, shown, steps - shown.steps.size, stopping)
            start = start.with_returns(shown.returns).as_carried_out("cloned", data.size)
    if folder:
        _save(policy, Description.of(config, record, seed, Options(), start.record), folder)
    return policy


def _save(policy: Policy, description: Description, folder: Path) -> None:
    """With a config.toml, from which `matinee eval` knows the environment and the teacher's returns."""
    policy.save(folder / POLICY)
    write_text(folder / CONFIG, description.toml())
