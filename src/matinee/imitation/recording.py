"""Playing an environment while a teacher says what it would do."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from matinee.envs.vector import VectorEnvironment, with_traceback
from matinee.errors import EnvError, MatineeError, UsageError
from matinee.imitation.demonstrations import Demonstrations
from matinee.policy.functions import Ask, asking
from matinee.policy.policy import Policy
from matinee.spaces import Parts, Spaces

Teacher = Callable[..., object]  # a policy, or any function from an observation to an action


class Recording(NamedTuple):
    steps: Demonstrations
    returns: list[float]  # of the episodes that ended
    masked: bool  # whether the environment gave masks


class Recorder:
    """`envs` have exact spaces, as a function expects. `spaces` are those of the student's networks."""

    def __init__(
        self, envs: VectorEnvironment, spaces: Spaces, teacher: Teacher, seed: int, stopping: threading.Event
    ) -> None:
        self.envs, self.spaces, self._stopping = envs, spaces, stopping
        self._seeds, self.rng = np.random.SeedSequence([seed, 6]), np.random.default_rng([seed, 7])
        self._teacher = (
            self._asking_policy(teacher, None)
            if isinstance(teacher, Policy)
            else asking(teacher, envs.spaces)
        )

    def _asking_policy(self, policy: Policy, rng: np.random.Generator | None) -> Ask:
        memory, spaces = None, self.envs.spaces

        def ask(obs: Parts, mask: np.ndarray | None, restarted: np.ndarray) -> Parts:
            nonlocal memory
            if memory is not None:
                memory[restarted] = 0
            action, memory = policy.act(spaces.observations.nest(obs), memory, mask, rng)
            return spaces.actions.split(action)

        return ask

    def record(self, steps: int, most_steps: int = 0, student: Policy | None = None) -> Recording:
        """So many transitions, or up to `most_steps` if that is what it takes to end two episodes.

        A `student` acts in the teacher's place, and draws its actions, so that it strays a little.
        """
        envs, actions = self.envs, self.spaces.actions
        ask_student = self._asking_policy(student, self.rng) if student else None
        obs, mask = envs.reset(self._seeds.spawn(1)[0])
        restarted, masked, scores = np.ones(envs.size, bool), False, np.zeros(envs.size)
        rows, valid, count, returns = [], [], 0, list[float]()
        while count < steps or (count < most_steps and len(returns) < 2):
            if self._stopping.is_set():
                raise KeyboardInterrupt
            label = action = self._label(obs, mask, restarted)
            if ask_student:
                action = actions.encode(ask_student(obs, mask, restarted))
            step = envs.step(
                actions.to_numpy(actions.decode(action[:, 0] if actions.is_one_index else action))
            )
            restarted = step.terminated | step.truncated | ~step.valid
            # No mask is asked for as an episode ends, so there the last one stands in.
            seen, next_seen = self._as_inputs(obs, mask), self._as_inputs(step.next_obs, step.mask)
            if actions.counts:
                next_seen[-1][restarted] = seen[-1][restarted]
            rows.append(
                Demonstrations(
                    seen,
                    next_seen,
                    action,
                    label,
                    step.reward.astype(np.float32),
                    step.terminated,
                    step.truncated,
                )
            )
            valid.append(step.valid)
            score, has_ended = step.scored
            scores += score
            returns += scores[has_ended].tolist()
            scores[has_ended], count = 0, count + int(step.valid.sum())
            obs, mask, masked = step.obs, step.mask, masked or mask is not None
        return Recording(_by_episode(rows, np.array(valid)), returns, masked)

    def _label(self, obs: Parts, mask: np.ndarray | None, restarted: np.ndarray) -> np.ndarray:
        try:
            action = self._teacher(obs, mask, restarted)
        except MatineeError:
            raise
        except Exception as error:
            raise with_traceback(
                EnvError(f"The teacher failed. {type(error).__name__}: {error}"), error
            ) from error
        if fault := self.spaces.actions.fault(action, checks_bounds=False):  # an actuator saturates
            raise UsageError(f"The teacher's {fault[1]}.")
        return self.spaces.actions.encode(action)

    def _as_inputs(self, obs: Parts, mask: np.ndarray | None) -> Parts:
        parts, _ = self.spaces.observations.read(self.envs.spaces.observations.nest(obs))
        if not self.spaces.actions.counts:
            return parts
        return *parts, np.ones(
            (self.envs.size, self.spaces.actions.num_logits), bool
        ) if mask is None else mask.copy()


def _by_episode(rows: list[Demonstrations], valid: np.ndarray) -> Demonstrations:
    """From a row for each step of all the environments, to one environment's steps after another's."""
    steps: Demonstrations = jax.tree.map(lambda *each: np.stack(each), *rows)
    is_cut = ~np.append(valid[1:], np.zeros_like(valid[:1]), axis=0) & ~steps.terminated
    steps = steps._replace(truncated=steps.truncated | is_cut)
    flat: Demonstrations = jax.tree.map(lambda column: column.swapaxes(0, 1)[valid.T], steps)
    return flat
