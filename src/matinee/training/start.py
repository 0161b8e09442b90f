"""What `init` and `demos` name, opened and checked against the environment."""

import dataclasses
import os
from typing import Any, Self

import numpy as np

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.env_record import callable_name
from matinee.config.off_policy import SAC, OffPolicy
from matinee.config.settings import settings_of
from matinee.config.start_record import MOST_RETURNS, StartRecord
from matinee.envs import naming
from matinee.envs.identity import content_of
from matinee.envs.source import Source
from matinee.errors import UsageError
from matinee.imitation.datasets import Logs, is_dataset, open_dataset, read_dataset
from matinee.imitation.recording import Teacher
from matinee.policy.loading import loaded
from matinee.policy.policy import Policy
from matinee.spaces import Spaces
from matinee.storage.files import PathLike
from matinee.training.run import Run

Init = Policy | Run | PathLike  # a path is of a run folder or a policy file
Demos = Any  # a function, `file.py:name`, or a Minari dataset: its id, its folder or the object


@dataclasses.dataclass(frozen=True, eq=False)
class Start:
    """A resumed run has only the record."""

    record: StartRecord
    policy: Policy | None = None
    named_teacher: Teacher | str | None = None  # a file's function goes to other processes by its name
    logs: Logs | None = None

    @classmethod
    def of(cls, init: Init | None, demos: Demos, source: Source) -> Self | None:
        """With `init`, `source` reads observations from here on as that policy does."""
        if init is None and demos is None:
            return None
        start, contents = cls(StartRecord()), list[object]()
        if init is not None:
            policy = init.policy if isinstance(init, Run) else loaded(init)
            if not isinstance(policy, Policy):
                raise UsageError(
                    f"init must be a policy, a run folder or a policy file, not {init!r:.100}. "
                    "A function of your own goes in demos."
                )
            refuse_other_spaces(policy, source.declared, "init's policy")
            if policy.spaces.difference(source.declared) is None:
                source.spaces = source.declared.with_findings(policy.spaces.findings)
            name = os.fspath(init) if isinstance(init, str | os.PathLike) else "a policy"
            start, contents = start._with(policy=policy, init=name), [policy.leaves]
        if demos is not None:
            start = start.with_demos(demos, source.spaces)
            teacher = start.teacher
            contents.append(teacher.leaves if isinstance(teacher, Policy) else teacher or start.logs)
        return start._with(content=content_of(*contents))

    def with_demos(self, demos: Demos, spaces: Spaces) -> Self:
        if isinstance(demos, Policy):
            refuse_other_spaces(demos, spaces, "the teacher")
            return self._with(named_teacher=demos, demos="a policy")
        if is_function(demos):
            name = demos if isinstance(demos, str) else callable_name(demos) or type(demos).__name__
            return self._with(
                named_teacher=naming.pinned(demos).absolute() if isinstance(demos, str) else demos, demos=name
            )
        if not is_dataset(demos):
            raise UsageError(
                "demos must be a function from an observation to an action, or a Minari dataset, "
                f"not {demos!r:.100}."
            )
        logs = read_dataset(open_dataset(demos), spaces)
        return self._with(logs=logs, demos=logs.name, logged_steps=logs.steps.size).with_returns(logs.returns)

    def _with(self, **changes: Any) -> Self:
        """With some of its own fields changed, or of its record's."""
        own = {name: changes.pop(name) for name in vars(self).keys() & changes.keys()}
        return dataclasses.replace(self, record=dataclasses.replace(self.record, **changes), **own)

    def with_returns(self, returns: list[float]) -> Self:
        kept = np.linspace(0, len(returns) - 1, min(len(returns), MOST_RETURNS)).astype(int)
        return self._with(teacher_returns=tuple(returns[index] for index in kept))

    def as_carried_out(self, weights: str, played_steps: int) -> Self:
        return self._with(weights=weights, played_steps=played_steps)

    @property
    def teacher(self) -> Teacher | None:
        named = self.named_teacher
        return naming.load_factory(named) if isinstance(named, str) else named

    def inherited(self, config: Config) -> Json:
        """The settings with which a config can take the policy's weights, or at least see what it sees."""
        if self.policy is None:
            return {}
        (networks, normalizers), known = self.policy.weights, settings_of(type(config))
        architecture, frames = networks.architecture, self.policy.spaces.observations.frames
        settings: Json = {"frames": frames} if frames > 1 else {}
        kind = (
            "squashed"
            if isinstance(config, SAC)
            else "deterministic"
            if isinstance(config, OffPolicy)
            else "actor_critic"
        )
        if architecture.kind != kind or (architecture.network == "gru" and "memory_size" not in known):
            return settings
        settings |= {name: value for name, value in vars(architecture).items() if name in known}
        settings["normalize_observations"] = normalizers.observations is not None
        if not architecture.memory_size:
            settings.pop("memory_size", None)
        if settings.get("atoms") == 1:
            settings["atoms"] = None
        return settings


def is_function(demos: Demos) -> bool:
    return naming.names_a_file(demos) if isinstance(demos, str) else callable(demos)


def refuse_other_spaces(policy: Policy, spaces: Spaces, role: str) -> None:
    if difference := policy.acting_spaces.difference(spaces.without(policy.spaces.critic_only)):
        part, ours, theirs = difference
        raise UsageError(f"For {role}, the {part} is {ours}. In the environment it is {theirs}.")
