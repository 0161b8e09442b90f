"""PettingZoo's parallel API. Each agent is a slot of a vector environment, so all share one policy."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from matinee.envs.infos import info_values
from matinee.envs.masks import mask_in
from matinee.envs.vector import CheckedEnvironment, StepLog
from matinee.errors import UsageError, import_extra
from matinee.spaces import Parts, Spaces

TURN_BASED = "Matinee needs agents that act at the same time, through PettingZoo's parallel_env"


def load(module_name: str, **kwargs: object) -> object:
    """From a module such as `mpe2.simple_spread_v4`."""
    import_extra("pettingzoo", "pettingzoo")
    module = importlib.import_module(module_name)
    if not hasattr(module, "parallel_env"):
        raise UsageError(f"{TURN_BASED}. {module_name} has none, as a turn-based game cannot.")
    return module.parallel_env(**kwargs)


def adapted(env: Any) -> Game:
    if hasattr(env, "agent_iter"):
        raise UsageError(f"{TURN_BASED}. In this environment they take turns.")
    if not getattr(env, "possible_agents", None):
        raise UsageError("The environment must list all its agents in possible_agents.")
    first, *others = env.possible_agents
    for agent in others:
        for side in ("observation", "action"):
            ours, theirs = (getattr(env, f"{side}_space")(each) for each in (first, agent))
            if ours != theirs:
                raise UsageError(
                    f"The agents share one policy, so their {side} spaces must be equal. But {first} has "
                    f"{ours}, and {agent} has {theirs}. SuperSuit's padding wrappers can make them so."
                )
    return Game(env)


class Game(VectorEnv[Any, Any, Any]):
    """Describes one parallel environment. `AgentSlots` steps it."""

    def __init__(self, env: Any) -> None:
        self.env, self.agents = env, [*env.possible_agents]
        self.num_envs, self.metadata = len(self.agents), getattr(env, "metadata", {})
        self.single_observation_space = env.observation_space(self.agents[0])
        self.single_action_space = env.action_space(self.agents[0])

    def close_extras(self, **kwargs: object) -> None:
        self.env.close()


class AgentSlots(CheckedEnvironment):
    """The agents of several games, game by game.

    An agent's episode lasts from when it joins until it leaves. In between, its slot's rows are not valid,
    and show what another agent sees. A game starts again once all have left.
    """

    def __init__(self, games: Sequence[Game], spaces: Spaces, info_keys: Sequence[str] = ()) -> None:
        super().__init__(spaces, sum(game.num_envs for game in games), info_keys)
        self.games = games
        self._slots = [
            {agent: number * game.num_envs + place for place, agent in enumerate(game.agents)}
            for number, game in enumerate(games)
        ]
        self._playing, self._took_part = np.zeros((2, self.size), bool)

    def _reset(self, seeds: list[int]) -> Parts:
        obs = self.spaces.observations.empty(self.size)
        self._took_part[:] = False
        for game, slots in zip(self.games, self._slots, strict=True):
            self._slot = slots[game.agents[0]]
            seen, infos = game.env.reset(seed=seeds[self._slot])
            self._show(obs, slots, game.env.agents, seen, infos)
        return obs

    def _step_into(self, actions: Parts, log: StepLog, row: int) -> None:
        log.valid[row], self.sat_out = self._playing, None
        for game, slots in zip(self.games, self._slots, strict=True):
            self._step_game(game.env, slots, actions, log, row)
        log.restarted[row] = log.terminated[row] | log.truncated[row] | ~log.valid[row]
        if self._mask is not None:
            log.mask[row + 1], log.has_masks = self._mask, True

    def _step_game(self, env: Any, slots: Mapping[Any, int], actions: Parts, log: StepLog, row: int) -> None:
        acting = {agent: slot for agent, slot in slots.items() if self._playing[slot]}
        self._slot = min(acting.values())
        chosen = {agent: self.spaces.actions.member(actions, slot) for agent, slot in acting.items()}
        seen, rewards, terminated, truncated, infos = env.step(chosen)
        for next_obs, obs in zip(log.next_obs, log.obs, strict=True):  # for those who see nothing more
            next_obs[row, [*slots.values()]] = obs[row, [*slots.values()]]
        staying = [agent for agent in env.agents if not (terminated.get(agent) or truncated.get(agent))]
        for agent, slot in acting.items():
            self._slot, index, has_left = slot, (row, slot), agent not in staying
            if agent in seen:
                self._write(log.next_obs, index, seen[agent])
            log.reward[index], log.truncated[index] = rewards.get(agent, 0), bool(truncated.get(agent))
            log.terminated[index] = bool(terminated.get(agent)) or (has_left and not log.truncated[index])
            log.note(index, infos.get(agent), is_last=has_left)
            if log.info is not None:
                log.info[index] = info_values(infos.get(agent), self.info_keys)
        if not staying:
            self._note_who_sat_out([*slots.values()])
            seen, infos = env.reset()
            staying = env.agents
        self._show(tuple(obs[row + 1] for obs in log.obs), slots, staying, seen, infos)

    def _note_who_sat_out(self, slots: list[int]) -> None:
        if self.sat_out is None:
            self.sat_out = np.zeros(self.size, bool)
        self.sat_out[slots], self._took_part[slots] = ~self._took_part[slots], False

    def _show(
        self, obs: Parts, slots: Mapping[Any, int], present: Sequence[Any], seen: Any, infos: Any
    ) -> None:
        """Write what each of a game's slots is to act on."""
        if not present or not set(present) <= slots.keys():
            raise UsageError(f"Its agents must be one or more of its possible_agents, not {present!r:.200}.")
        for agent, slot in slots.items():
            self._slot, self._playing[slot] = slot, agent in present
            self._took_part[slot] |= agent in present
            self._write(obs, slot, seen[agent if agent in present else present[0]])
            if (
                agent in present
                and self.spaces.actions.counts
                and (mask := mask_in(infos.get(agent))) is not None
            ):
                self._allow(slot, mask)
