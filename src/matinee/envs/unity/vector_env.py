"""A Unity build as a Gymnasium vector environment."""

import os
from collections.abc import Mapping

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from matinee.aliases import GymVectorEnv, Info
from matinee.config.criterion import UDACITY_REACHER
from matinee.config.settings import Setting
from matinee.envs.unity import brain, messages
from matinee.envs.unity.build import Build
from matinee.envs.unity.messages import Agent
from matinee.envs.unity.process import find_program
from matinee.errors import EnvError, UsageError, suggestion

SEEDS = 2**31  # Unity takes an int32
CRITERIA = {"ReacherBrain": UDACITY_REACHER}  # the protocol has no way to declare one


class UnityVectorEnv(GymVectorEnv):
    """The agents of a build's one external brain, each in a slot.

    `graphics` opens a window, and `realtime` plays at the speed of life and not of training. `timeout` is
    how many seconds the build may take to start or to answer. Other keywords set its reset parameters, and
    `parameters` holds them all.

    Unity restarts an agent before it reports the episode's end, so `info["final_obs"]` holds only None.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        /,
        *,
        graphics: bool = False,
        realtime: bool = False,
        timeout: float = 60.0,
        **parameters: float,
    ) -> None:
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": []}
        self._graphics = Setting(type=bool).check("graphics", graphics)
        self._realtime = Setting(type=bool).check("realtime", realtime)
        self._timeout = Setting(type=float, positive=True).check("timeout", timeout)
        self._program = find_program(path)
        self._slots: list[int] = []  # the agents' ids, in the order of the slots
        self._listed: list[int] = []  # the slots, in the order in which Unity last listed their agents
        # Only a running build can say what it holds, and that needs no window.
        self._build = Build(self._program, self._random_seed(), False, self._timeout)
        try:
            self._brain = brain.external_brain(self._build.academy)
            self.parameters: dict[str, float] = dict(sorted(self._build.academy.parameters.values.items()))
            self._set(parameters, "graphics", "realtime", "timeout")
            self.num_envs = len(self._start())
        except BaseException:
            self._build.close()
            raise
        if self._graphics:
            self._build.close()
        self.criterion = CRITERIA.get(self._brain.name)
        self.single_observation_space = brain.observation_space(self._brain)
        self.single_action_space = brain.action_space(self._brain)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Restart every agent. `options` changes reset parameters, for this and all later episodes."""
        if self.closed:
            raise gym.error.ClosedEnvironmentError("This Unity environment is closed.")
        super().reset(seed=seed)
        self._set(options or {})
        if seed is None and self._build.is_open:
            return self._observe(self._assign_slots(self._reset_scene())), {}
        self._build.close()  # Unity takes a seed only as it launches
        seed = self._random_seed() if seed is None else seed % SEEDS
        self._build = Build(self._program, seed, self._graphics, self._timeout)
        return self._observe(self._assign_slots(self._start())), {}

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        if not (self._slots and self._build.is_open):
            raise gym.error.ResetNeeded("Call reset before step.")
        rows = self._rows(actions).tolist()
        chosen = {self._brain.name: {"actions": [{"values": rows[slot]} for slot in self._listed]}}
        order = {"command": messages.STEP, "brains": chosen}
        agents, all_done = self._build.exchange(order, self._brain.name)
        agents = self._by_slot(agents)
        rewards = np.array([agent.reward for agent in agents])
        terminated = np.array([agent.done and not agent.out_of_time for agent in agents])
        truncated = np.array([agent.done or all_done for agent in agents]) & ~terminated
        if all_done:
            agents = self._assign_slots(self._reset_scene())
        info: Info = {}
        if (done := terminated | truncated).any():
            unknown = {"final_obs": np.full(self.num_envs, None), "_final_obs": np.zeros(self.num_envs, bool)}
            info = {**unknown, "final_info": {}, "_final_info": done}
        return self._observe(agents), rewards, terminated, truncated, info

    def close_extras(self, **kwargs: object) -> None:
        self._build.close()

    def _random_seed(self) -> int:
        return int(self.np_random.integers(SEEDS))

    def _set(self, parameters: Mapping[str, object], *other_names: str) -> None:
        for name in parameters:
            if name not in self.parameters:
                known = ", ".join(self.parameters) or "none"
                hint = suggestion(str(name), [*self.parameters, *other_names])
                program = self._program.name
                raise UsageError(f"{program} has no reset parameter {name!r}. It has {known}.{hint}")
        number = Setting(type=float)
        self.parameters |= {name: number.check(name, value) for name, value in parameters.items()}

    def _start(self) -> list[Agent]:
        self._reset_scene()  # Unity ignores the parameters of its first reset
        return self._reset_scene()

    def _reset_scene(self) -> list[Agent]:
        parameters = {"values": self.parameters}
        order = {"command": messages.RESET, "training": not self._realtime, "parameters": parameters}
        return self._build.exchange(order, self._brain.name)[0]

    def _assign_slots(self, agents: list[Agent]) -> list[Agent]:
        """Give each agent a slot. A reset may have replaced them with new ones."""
        self._slots = [agent.id for agent in agents]
        return self._by_slot(agents)

    def _by_slot(self, agents: list[Agent]) -> list[Agent]:
        by_id = {agent.id: agent for agent in agents}
        if len(agents) != self.num_envs or by_id.keys() != set(self._slots):
            self._build.close()
            raise EnvError(
                f"{self._program.name} began with {self.num_envs} agents, and now reports another set of "
                f"{len(agents)}. Matinee needs agents that all stay, and all decide at the same steps."
            )
        slot_of = {agent_id: slot for slot, agent_id in enumerate(self._slots)}
        self._listed = [slot_of[agent.id] for agent in agents]
        return [by_id[agent_id] for agent_id in self._slots]

    def _observe(self, agents: list[Agent]) -> np.ndarray:
        # A slice is a plain list, which NumPy reads much faster than protobuf's own container.
        return np.array([agent.observation[:] for agent in agents], self.observation_space.dtype)

    def _rows(self, actions: ArrayLike) -> np.ndarray:
        """One row of numbers for each slot. Unity would answer a wrong one only in its own log."""
        actions, space = np.asarray(actions), self.action_space
        if actions.shape != space.shape:
            raise UsageError(f"Actions must have the shape {space.shape}, not {actions.shape}.")
        if not (np.isfinite(actions).all() if isinstance(space, gym.spaces.Box) else actions in space):
            single = self.single_action_space
            raise UsageError(f"The actions {actions.tolist()} do not fit the space {single}.")
        return actions.reshape(self.num_envs, -1).astype(float)
