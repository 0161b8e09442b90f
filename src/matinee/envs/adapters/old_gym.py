"""Simulators written for Gym, before it became Gymnasium, and those only half brought up to date."""

import inspect
from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym

from matinee.aliases import GymEnv, GymWrapper, Info, Space
from matinee.errors import UsageError

StepResult = tuple[object, SupportsFloat, bool, bool, Info]


def is_old(env: object) -> bool:
    """Whether something is an environment that cannot be reset and stepped as Gymnasium's are."""
    if isinstance(env, gym.Env):
        names_seed = "seed" in inspect.signature(env.reset).parameters
        return not names_seed and (not _takes(env.reset, "seed") or callable(getattr(env, "seed", None)))
    if isinstance(env, type) or any(base.__name__ == "CompiledEnv" for base in type(env).__mro__):
        return False  # by name, as importing that class would load JAX into every worker
    is_vector_or_multi_agent = hasattr(env, "num_envs") or hasattr(env, "possible_agents")
    needed = ("reset", "step", "observation_space", "action_space")
    return not is_vector_or_multi_agent and all(name in dir(env) or hasattr(env, name) for name in needed)


def _takes(method: Callable[..., object], name: str) -> bool:
    parameters = inspect.signature(method).parameters
    return name in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def two_values(result: Any, space: Space) -> tuple[object, Info]:
    """What `reset` returned, as an observation and its info."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)
    if is_pair and isinstance(space, gym.spaces.Tuple) and len(space) == 2:
        # An observation of this space is a pair too, and its second half may be a dictionary.
        is_pair = not isinstance(space[1], gym.spaces.Dict) or set(result[1] or ()) != set(space[1])
    return (result[0], result[1] or {}) if is_pair else (result, {})


def five_values(result: object) -> StepResult:
    """What `step` returned. The old `done` was a time limit if the info said so."""
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        raise UsageError("Its step must return (observation, reward, terminated, truncated, info).")
    if len(result) == 5:
        return result[0], result[1], result[2], result[3], result[4]
    obs, reward, done, info = result
    truncated = bool(done) and isinstance(info, dict) and bool(info.get("TimeLimit.truncated"))
    return obs, reward, bool(done) and not truncated, truncated, info if isinstance(info, dict) else {}


def new_space(space: Any) -> Any:
    """Gymnasium's version of one of Gym's spaces. Anything else is left to be refused by name."""
    if isinstance(space, gym.Space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return gym.spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return gym.spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return gym.spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return gym.spaces.MultiBinary(space.n)
    if "Tuple" in kinds:
        return gym.spaces.Tuple(map(new_space, space.spaces))
    if "Dict" in kinds:
        return gym.spaces.Dict([(key, new_space(part)) for key, part in space.spaces.items()])
    return space


class OldGymEnv(GymEnv):
    """An old environment behind Gymnasium's interface."""

    def __init__(self, old: Any) -> None:
        self.old = old
        self.observation_space, self.action_space = map(new_space, (old.observation_space, old.action_space))
        metadata = getattr(old, "metadata", {})
        fps = metadata.get("render_fps", metadata.get("video.frames_per_second"))
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}
        # Gym's wrappers take any keywords and pass them on, so only the innermost signature tells.
        self._seeds_in_reset = "seed" in inspect.signature(getattr(old, "unwrapped", old).reset).parameters

    def __getattr__(self, name: str) -> object:
        if name == "old" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.old, name)  # such as action_masks

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        if seed is None:
            return two_values(self.old.reset(), self.observation_space)
        if self._seeds_in_reset:
            return two_values(self.old.reset(seed=seed), self.observation_space)
        if isinstance(self.old, gym.Env):
            self.old.np_random, _ = gym.utils.seeding.np_random(seed)
        if callable(getattr(self.old, "seed", None)):
            self.old.seed(seed)
        return self.reset()

    def step(self, action: object) -> StepResult:
        return five_values(self.old.step(action))

    def render(self) -> Any:
        return self.old.render(mode="rgb_array") if _takes(self.old.render, "mode") else self.old.render()

    def close(self) -> None:
        if hasattr(self.old, "close"):
            self.old.close()


class _HalfPorted(GymWrapper):
    """Takes the old results too, which Gymnasium's wrappers around it would not."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        return two_values(self.env.reset(seed=seed, options=options), self.observation_space)

    def step(self, action: object) -> StepResult:
        return five_values(self.env.step(action))


def up_to_date(env: object, is_ours: bool = False) -> Any:
    """An environment with Gymnasium's interface. An adapter goes inside any of Gymnasium's own wrappers."""
    if isinstance(env, gym.Wrapper) and type(env).__module__.startswith("gymnasium."):
        inner = up_to_date(env.env, is_ours)
        may_be_half_ported = not type(inner).__module__.startswith(("gymnasium.", "matinee."))
        env.env = _HalfPorted(inner) if is_ours and may_be_half_ported else inner
        return env
    return OldGymEnv(env) if is_old(env) else env


def simulator_in(env: GymEnv) -> object:
    """The user's own object, inside any wrappers."""
    inner = env.unwrapped
    return getattr(inner.old, "unwrapped", inner.old) if isinstance(inner, OldGymEnv) else inner
