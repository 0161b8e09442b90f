"""`train` and `resume`. Each describes its run as a `Job`, and hands that to `training/loop.py`."""

import contextlib
import dataclasses
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from matinee.config.base import Config
from matinee.config.catalog import ALGORITHMS, config_types, is_auto
from matinee.config.off_policy import USUAL_HINDSIGHT, OffPolicy
from matinee.config.options import Options
from matinee.config.other_names import field_hint
from matinee.config.settings import SEED, may_change, settings_of, settings_of_all
from matinee.envs.auto import pick
from matinee.envs.compiled import CompiledEnv
from matinee.envs.goals import has_goals
from matinee.envs.opening import backend_for, open_env, read_kwargs
from matinee.envs.presets import preset_for, preset_name, spec_of
from matinee.envs.source import Backend, EnvLike, Source
from matinee.envs.wrapping import Wrapper, wrapped
from matinee.errors import UsageError
from matinee.runtime.signals import deferred_interrupts
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.description import Description
from matinee.storage.files import CHECKPOINT, SEARCH, SWEEP, PathLike, as_path
from matinee.storage.folder import refuse_occupied
from matinee.storage.logs import Outcome
from matinee.training import loop
from matinee.training.introduction import Explained, introduction
from matinee.training.job import Job
from matinee.training.progress import progress, say
from matinee.training.run import Run, read_run
from matinee.training.setup import check_job, keep_findings
from matinee.training.start import Demos, Init, Start

Callback = Callable[[Run], object]


class Preset(NamedTuple):
    """`preset(name, env, **overrides)`, for an environment that is not yet open."""

    name: str
    overrides: Mapping[str, Any]


def train(
    algorithm: str | Config | Preset,
    env: EnvLike,
    *,
    steps: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    verbose: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    init: Init | None = None,
    demos: Demos = None,
    backend: Backend = "auto",
    eval_env: EnvLike | None = None,
    callback: Callback | None = None,
    **options: Any,
) -> Run:
    """Train an algorithm, given as a config or by name, on an environment.

    A name means `preset(name, env)`, and "auto" picks the algorithm too. `steps` overrides the config's
    budget. The run is saved only to `out`, which must not hold a run already. Only if `verbose` does it say
    what it made of the environment, and show progress. `callback` sees the run so far after each chunk, and
    stops it by returning True. `wrappers` go around each copy of `env` and `eval_env`, the first innermost.

    `init` is a policy to start from, or its run or file. `demos` is a teacher to start as a clone of: a
    function from an observation to an action, or a Minari dataset.

    The `options` are `device`, `workers`, `actors`, `address`, `log_info`, `eval_every`, `eval_episodes`,
    `stop_at`, `checkpoint_every` and `tensorboard`. `matinee.config.options.Options` explains them.
    """
    seed = SEED.check("seed", seed)
    chosen = read_options(algorithm, options, "seed", "out", "eval_env", "callback")
    folder = None if out is None else as_path("out", out).absolute()  # a simulator may change directory
    env, eval_env = wrapped(env, wrappers), wrapped(eval_env, wrappers)
    backend = backend_for(env, env_kwargs, backend, chosen.actors)
    if folder:
        refuse_occupied(folder, SWEEP, SEARCH)
    with open_env(env, env_kwargs, backend, chosen.workers, chosen.log_info, (seed,)) as source:
        start = Start.of(init, demos, source)
        settings = explained(algorithm, env, source, steps, start)
        job = Job.of(settings.config, env, source, chosen, start)
        job = dataclasses.replace(job, seed=seed, out=folder, eval_env=eval_env, callback=callback)
        if verbose:
            check_job(job)
            say("\n".join(introduction(settings, source, start.record if start else None)))
        return _carry_out(job, source, verbose)


def resume(
    path: PathLike,
    *,
    env: EnvLike | None = None,
    steps: int | None = None,
    verbose: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    algorithm: Config | type[Config] | None = None,
    network: Callable[..., Any] | None = None,
    eval_env: EnvLike | None = None,
    callback: Callback | None = None,
    **options: Any,
) -> Run:
    """Go on with the run in a folder, from its last checkpoint until `steps` in all, or its budget.

    Besides `train`'s options, it takes new values of the floats, such as `lr=1e-4`, and of `schedule_steps`.
    A larger budget stretches the schedule. Wrappers must be named again, as must an environment, a config
    class or a torso that is your own code. The run keeps its options unless they are given, except that a
    new budget drops a `stop_at` that was reached.
    """
    folder = as_path("path", path).absolute()
    stored = Description.read(folder)
    config = stored.config(folder, algorithm, network)
    changes = {name: options.pop(name) for name in list(options) if name in settings_of(type(config))}
    changes = _given_in(algorithm, config) | changes | ({} if steps is None else {"steps": steps})
    # The budget in config.toml may have been raised by hand.
    config = _changed(
        config, changes, min(config.steps, Checkpoint.budget_in(folder / CHECKPOINT) or config.steps)
    )
    env, env_kwargs = stored.env.again(env, read_kwargs(env_kwargs), wrappers)
    kept = stored.options | {"device": "auto", "address": None}
    with contextlib.suppress(UsageError):  # a damaged outcome is made again
        if config.steps != stored.settings["steps"] and Outcome.read(folder).reached is not None:
            kept["stop_at"] = None
    chosen = read_options(
        config, kept | options, "env", "steps", "algorithm", "network", "eval_env", "callback"
    )
    if stored.env.eval_name and eval_env is None and chosen.eval_every:
        raise UsageError(f"This run is evaluated in {stored.env.eval_name}. Name it again with eval_env=.")
    if done := read_run(folder, config, chosen):
        if config != stored.config(folder, algorithm, network).replace(steps=config.steps):
            raise UsageError(f"The run in {folder} has ended, so new settings need more steps too.")
        if verbose:
            print("This run has ended already. Give it more steps to extend it.", file=sys.stderr)
        return done
    env, eval_env = wrapped(env, wrappers), wrapped(eval_env, wrappers)
    backend, seed = cast(Backend, stored.env.backend), stored.seed
    with open_env(env, env_kwargs, backend, chosen.workers, chosen.log_info, (seed,)) as source:
        keep_findings(source, folder)
        job = Job.of(
            config.resolve(source.count_for(config.num_envs)),
            env,
            source,
            chosen,
            Start(stored.start) if stored.start else None,
        )
        job = dataclasses.replace(
            job, seed=seed, out=folder, resumes=True, eval_env=eval_env, callback=callback
        )
        return _carry_out(job, source, verbose)


def _given_in(algorithm: object, stored: Config) -> dict[str, Any]:
    """The settings in which a config object differs from the run's. A default may or may not be meant."""
    if not isinstance(algorithm, Config):
        return {}
    defaults, changes = type(algorithm)(), {}
    if algorithm == defaults and algorithm.name not in ALGORITHMS:  # it only names the user's class
        return {}
    for name, value in vars(algorithm).items():
        is_default = value == getattr(defaults, name)
        if name in ("steps", "network") or value == getattr(stored, name) or (is_default and value is None):
            continue
        if is_default:
            raise UsageError(
                f"The run's {name} is {getattr(stored, name)!r}, and the config given has its default, "
                f"{value!r}. Give each change as a keyword, and algorithm= only as a class."
            )
        changes[name] = value
    if algorithm.schedule_steps == algorithm.steps or (algorithm.schedule_steps or math.inf) < stored.steps:
        changes.pop("schedule_steps", None)  # it is that of the config's own budget
    is_longer = algorithm.steps > stored.steps and algorithm.steps != defaults.steps
    return changes | ({"steps": algorithm.steps} if is_longer else {})


def _changed(config: Config, changes: Mapping[str, Any], budget_so_far: int) -> Config:
    """A stored config with a new budget and settings. Only those that leave the state's form may change."""
    changed = config.replace(**changes)
    for name in changes.keys() - {"steps"}:
        was, now = getattr(config, name), getattr(changed, name)
        if was != now and not may_change(type(config), name):
            raise UsageError(
                f"{name} was {was!r}, and cannot become {now!r}. "
                "Only floats and schedule_steps can change in a run."
            )
    # A schedule that has run out would leave an extension learning at its last rate, which may be 0.
    runs_out = changed.lr_decay and changed.steps > max(budget_so_far, changed.schedule_steps or 0)
    return (
        changed.replace(schedule_steps=changed.steps)
        if runs_out and "schedule_steps" not in changes
        else changed
    )


def kinds_of(algorithm: object) -> list[type[Config]]:
    """The config class of an algorithm, however it is given, or those that "auto" picks from."""
    if isinstance(algorithm, Config):
        return [type(algorithm)]
    return config_types(algorithm.name if isinstance(algorithm, Preset) else algorithm)


def read_options(algorithm: object, given: Mapping[str, Any], *own: str) -> Options:
    """`own` are the caller's other arguments, to suggest."""
    known, kinds = settings_of(Options), kinds_of(algorithm)
    for name in given.keys() - known.keys():
        for kind in kinds:
            if name in settings_of(kind):
                raise UsageError(
                    f"{name} is a setting of the algorithm. Pass {kind.__name__}({name}=...) or a preset."
                )
        others = [
            *settings_of_all(*kinds),
            *known,
            *own,
            "verbose",
            "env_kwargs",
            "wrappers",
            "init",
            "demos",
        ]
        raise UsageError(f"There is no argument {name!r}.{field_hint(name, others)}")
    return Options(**given)


def configure(
    algorithm: str | Config | Preset,
    env: EnvLike,
    source: Source,
    steps: int | None,
    start: Start | None = None,
) -> Config:
    """The resolved config that an algorithm, or its name, means for an open environment."""
    return explained(algorithm, env, source, steps, start).config


def explained(
    algorithm: str | Config | Preset,
    env: EnvLike,
    source: Source,
    steps: int | None,
    start: Start | None = None,
) -> Explained:
    """The same, with where it came from."""
    settings = _chosen(algorithm, env, source, steps)
    config = settings.config
    if start and not isinstance(algorithm, Config):  # a config says all, but a name leaves the rest open
        given = algorithm.overrides if isinstance(algorithm, Preset) else {}
        implied = start.inherited(config) | ({"schedule_steps": config.steps} if config.lr_decay else {})
        config = config.replace(**{name: value for name, value in implied.items() if name not in given})
    if isinstance(config, OffPolicy) and config.hindsight is None and has_goals(source.first, source.spaces):
        config = config.replace(hindsight=USUAL_HINDSIGHT)
    if (
        config.critic_only is None
        and isinstance(source.first, CompiledEnv)
        and not getattr(config, "shared", False)
    ):
        config = config.replace(critic_only=getattr(source.first, "critic_only", None))
    return settings._replace(config=config)


def _chosen(algorithm: str | Config | Preset, env: EnvLike, source: Source, steps: int | None) -> Explained:
    if isinstance(algorithm, Config):
        config = algorithm.with_budget(steps).resolve(source.count_for(algorithm.num_envs))
        return Explained(config, "the settings given")
    name, overrides = algorithm if isinstance(algorithm, Preset) else (algorithm, {})
    count = source.count_for(overrides.get("num_envs"))
    given = {**overrides, **({} if steps is None else {"steps": steps})}
    changes = " and your changes" if given.keys() - {"steps"} else ""
    if is_auto(name):
        config, reasons = pick(source, count, given)
        return Explained(config.resolve(count), f"auto's settings{changes}", reasons)
    spec = spec_of(env, source)
    tuned_for = preset_name(name, spec)
    origin = f"the preset for {tuned_for}" if tuned_for else "the defaults"
    return Explained(preset_for(name, spec, count, given).resolve(count), origin + changes)


def _carry_out(job: Job, source: Source, verbose: bool) -> Run:
    with deferred_interrupts() as stopping, progress([job], verbose) as display:
        run = loop.train(job, source, display.watch(job), stopping)
        if isinstance(run, BaseException):
            raise run
        if stopping.is_set():  # during the last chunk
            interrupt = KeyboardInterrupt()
            interrupt.run = run  # type: ignore[attr-defined]
            raise interrupt
        return run
