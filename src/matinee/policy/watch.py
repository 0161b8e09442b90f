"""`watch`: playing in an environment that shows each of its steps on a screen."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from PIL import Image

from matinee.config.settings import COUNT, SEED, STEP_LIMIT, Setting
from matinee.envs.adapters.env_list import EnvList
from matinee.envs.adapters.envpool import is_envpool
from matinee.envs.adapters.gymnasium_vector import GymnasiumVector
from matinee.envs.adapters.suites.pettingzoo import AgentSlots
from matinee.envs.compiled import CompiledEnv
from matinee.envs.naming import UNITY
from matinee.envs.opening import open_env, read_kwargs
from matinee.envs.source import Backend, EnvLike, Source
from matinee.envs.vector import StepLog, VectorEnvironment, with_traceback
from matinee.envs.wrapping import Wrapper, unwrapped, wrapped
from matinee.errors import EnvError, UsageError, import_extra
from matinee.policy import screens
from matinee.policy.evaluation import backend_of_play, play, spaces_for
from matinee.policy.loading import loaded
from matinee.runtime.notebook import is_notebook
from matinee.spaces import Parts
from matinee.storage.files import PathLike, destination

USUAL_FPS = 30  # for an environment whose metadata has no render_fps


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
    wrappers: Sequence[Wrapper] | None = None,
    backend: Backend = "gymnasium",
    verbose: bool = False,
) -> list[float]:
    """Show a policy in a window or a notebook, or record it to `video`, a .gif or .mp4. Gives the returns.

    `policy` may also be a run folder, or any function from an observation to an action. An episode that
    lasts `max_steps` is cut there. `fps` is the steps shown per second, by default the environment's own.
    """
    episodes, seed = COUNT.check("episodes", episodes), SEED.check("seed", seed)
    max_steps = STEP_LIMIT.check("max_steps", max_steps)
    fps = None if fps is None else Setting(low=0.1, high=10_000, type=float).check("fps", fps)
    path = None if video is None else destination("video", video, screens.RECORDERS)
    if not callable(actor := loaded(policy)):
        raise UsageError(f"watch needs a policy such as run.policy, not a {type(policy).__name__}.")
    returns: list[float] = []
    env = wrapped(env, wrappers)
    backend = backend_of_play(actor, env, env_kwargs, backend)
    showing = _open_on_screen(actor, env, env_kwargs, backend, path, fps)
    with showing as envs, contextlib.suppress(screens.Ended):
        for episode in range(episodes):
            result = play(envs, actor, envs.size, np.random.SeedSequence([seed, 3, episode]), max_steps)
            returns.append(result.mean)
            if verbose:
                print(f"Episode {episode + 1}: return {result.mean:.5g} in {result.lengths.max():,} steps")
    return returns


@contextlib.contextmanager
def _open_on_screen(
    policy: Callable[..., Any],
    env: EnvLike,
    env_kwargs: Mapping[str, Any] | None,
    backend: Backend,
    video: Path | None,
    fps: float | None,
) -> Iterator[VectorEnvironment]:
    """The environment, drawn in a window or into a video as it is played."""
    inner, _ = unwrapped(env)
    kwargs, is_unity = read_kwargs(env_kwargs), isinstance(inner, str) and inner.startswith(UNITY)
    if is_unity and video:
        raise UsageError(
            "A Unity build draws its own window, which Matinee cannot record. Leave out the video."
        )
    if is_unity:
        kwargs = {"graphics": True, "realtime": True} | kwargs
    human = kwargs.get("render_mode", getattr(inner, "render_mode", None)) == "human"
    if is_unity or (human and not video):  # it has a window of its own
        with open_env(env, kwargs, backend) as source:
            yield source.vector(source.own_count or 1, spaces_for(policy, source))
        return
    with contextlib.ExitStack() as stack:
        source = _open_drawing(stack, env, kwargs, backend)
        if isinstance(source.first, CompiledEnv) and not hasattr(source.first, "render"):
            raise _cannot_draw(source.record.name, "this compiled environment has no render(state)")
        fps = fps or getattr(source.first, "metadata", {}).get("render_fps") or USUAL_FPS
        if video:
            screen = screens.video(video, fps)
        else:
            screen = screens.below_the_cell(fps) if is_notebook() else screens.window(source.record.name, fps)
        envs = source.vector(source.own_count or 1, spaces_for(policy, source))
        first = source.first
        if isinstance(first, gym.Env) and first.render_mode is None and not source.is_ready_made:
            first.unwrapped.render_mode = "rgb_array"
        yield Filmed(envs, source.record.name, stack.enter_context(screen))


def _open_drawing(
    stack: contextlib.ExitStack, env: EnvLike, kwargs: dict[str, Any], backend: Backend
) -> Source:
    """Open the environment with render_mode="rgb_array", or without if it is made already or refuses that."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")  # `draw` says it better
            return stack.enter_context(open_env(env, kwargs | {"render_mode": "rgb_array"}, backend))
    except UsageError:
        return stack.enter_context(open_env(env, kwargs, backend))  # which raises any other cause again


def _cannot_draw(name: str, cause: str) -> UsageError:
    return UsageError(
        f"{name} cannot be watched: {cause}. With render_mode='rgb_array', an environment's render() must "
        "return a uint8 array of shape (height, width, 3)."
    )


def draw(env: Any, name: str) -> Image.Image:
    """The present frame of an environment, or of a vector environment's first copy."""
    try:
        frame = env.render()
    except NotImplementedError:
        raise _cannot_draw(name, "it has no render") from None
    except Exception as error:
        if isinstance(error, gym.error.DependencyNotInstalled) and "pygame" in str(error):
            import_extra("pygame", "video")
        failure = EnvError(f"{name} failed to render. {type(error).__name__}: {error}")
        raise with_traceback(failure, error) from error
    if frame is not None and (isinstance(env, VectorEnv) or is_envpool(env)):
        frame = frame[0]
    pixels = np.asarray(frame)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        found = f"a {pixels.dtype} array of shape {pixels.shape}" if pixels.ndim else f"{frame!r:.40}"
        raise _cannot_draw(name, f"its render() gave {found}")
    return Image.fromarray(pixels).convert("RGB")


class LastFrame(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps a picture of how an episode ended, since a batch restarts it before anyone else could look."""

    def __init__(self, env: gym.Env[Any, Any], name: str) -> None:
        super().__init__(env)
        self._name = name
        self.last_frame: Image.Image | None = None

    def reset(self, *, seed: int | None = None, **options: Any) -> Any:
        if seed is not None:
            return self.env.reset(seed=seed, **options)
        self.last_frame = draw(self.env, self._name)  # only a restart comes without a seed
        return self.env.reset(**options)


class Filmed(VectorEnvironment):
    """Shows the first environment of a batch, from each `reset` to the end of that episode."""

    def __init__(self, envs: VectorEnvironment, name: str, show: screens.Show) -> None:
        super().__init__(envs.spaces, envs.size)
        self._first = None
        if isinstance(envs, EnvList):
            self._first = LastFrame(envs.envs[0], name)
            envs = EnvList([self._first, *envs.envs[1:]], envs.spaces)
        self._envs, self._name, self._show = envs, name, show
        self._begun = self._ended = False
        self._frame_size: tuple[int, int] | None = None

    def reset(self, seed: np.random.SeedSequence) -> tuple[Parts, np.ndarray | None]:
        self._begun = self._ended = False
        return self._envs.reset(seed)

    def step_into(self, actions: Parts, log: StepLog, row: int) -> None:
        if not self._begun:  # and not at the reset, which may be followed by no episode
            self._begun = True
            self._film()
        log.write(row, step := self._envs.step(actions))
        self.sat_out = self._envs.sat_out
        if not self._ended:
            self._ended = step.scored[1][0]
            self._film()

    def _film(self) -> None:
        kept = self._first.last_frame if self._first and self._ended else None
        shown: object = self._envs.env if isinstance(self._envs, GymnasiumVector) else self._first
        if isinstance(self._envs, AgentSlots):
            shown = self._envs.games[0].env
        frame = kept or draw(shown, self._name)
        self._frame_size = self._frame_size or frame.size  # a video's frames must all be alike
        self._show(frame.resize(self._frame_size))
