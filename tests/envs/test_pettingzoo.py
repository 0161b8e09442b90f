"""PettingZoo's parallel API."""

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from mpe2 import simple_adversary_v3, simple_spread_v4

import matinee as mt
from matinee.envs.opening import open_env

TINY = mt.PPO(rollout_steps=30, epochs=1, hidden=(8,), steps=1)


class Shifts(pettingzoo.ParallelEnv):
    """Each agent sees the time, and earns its action. One never comes, and one comes twice."""

    possible_agents = ("early", "late", "absent")
    metadata = {"name": "shifts"}  # noqa: RUF012

    def observation_space(self, agent):
        return gym.spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early"]
        return {"early": np.zeros(1, np.float32)}, {}

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.time += 1
        hours = {"early": (0, 1, 4, 5), "late": (1, 2, 3, 4, 5)}
        self.agents = [agent for agent in hours if self.time in hours[agent]]
        told = {*actions, *self.agents}
        return (
            {agent: np.float32([self.time]) for agent in told},
            {agent: float(actions.get(agent, 0)) for agent in told},
            {agent: agent not in self.agents and self.time < 6 for agent in told},
            dict.fromkeys(told, self.time == 6),
            {},
        )


def test_agents_leave_and_join():
    with open_env(Shifts) as source:
        envs = source.vector(3)
        envs.reset(np.random.SeedSequence(0))
        steps = [envs.step((np.ones(3, int),)) for _ in range(7)]
    valid, terminated, truncated = (
        np.array([getattr(step, name) for step in steps], int).T.tolist()
        for name in ("valid", "terminated", "truncated")
    )
    assert valid == [[1, 1, 0, 0, 1, 1, 1], [0, 1, 1, 1, 1, 1, 0], [0] * 7]
    assert terminated == [[0, 1, 0, 0, 0, 0, 0], [0] * 7, [0] * 7]
    assert truncated == [[0, 0, 0, 0, 0, 1, 0]] * 2 + [[0] * 7]
    assert (steps[5].next_obs[0][0], steps[5].obs[0][0]) == (6, 0)


@pytest.mark.slow
def test_only_the_steps_of_present_agents_count_and_teach():
    run = mt.train(TINY.replace(num_envs=6, epochs=10, lr=0.03), Shifts, steps=900)
    assert set(zip(run.episodes.env_index % 3, run.episodes.length, strict=True)) == {(0, 2), (1, 5)}
    assert run.steps == run.episodes.length.sum()
    result = mt.evaluate(run.policy, Shifts, 9)
    assert len(result.returns) == 9
    np.testing.assert_array_equal(result.returns, result.lengths)


def test_its_transitions_are_those_of_the_game_stepped_by_hand():
    game, seed, rng = simple_spread_v4.parallel_env(), np.random.SeedSequence(0), np.random.default_rng(0)
    game.reset(seed=int(seed.generate_state(1)[0] >> 1))
    with open_env("pettingzoo:mpe2.simple_spread_v4") as source:
        envs = source.vector(3)
        envs.reset(seed)
        for _ in range(30):
            step = envs.step((actions := rng.integers(5, size=3),))
            theirs = game.step(dict(zip(game.possible_agents, actions, strict=True)))
            for ours, by_agent in zip((step.next_obs[0], *step[1:4]), theirs, strict=False):
                np.testing.assert_array_equal(ours, [*by_agent.values()])
            if not game.agents:
                np.testing.assert_array_equal(step.obs[0], [*game.reset()[0].values()])


@pytest.mark.slow
def test_a_run_resumes_and_is_checked_and_watched(tmp_path):
    env = simple_spread_v4.parallel_env
    mt.train(TINY.replace(num_envs=6), env, out=tmp_path / "run", eval_every=100, eval_episodes=3)
    with pytest.warns(UserWarning, match="episodes start afresh"):
        assert mt.resume(tmp_path / "run", env=env, steps=360).steps == 360
    assert mt.check(env).passed
    assert len(mt.watch(tmp_path / "run", env, video=tmp_path / "a.gif")) == 1


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (simple_adversary_v3.parallel_env, {}, "observation spaces must be equal. But adversary_0"),
        (simple_spread_v4.env, {}, "take turns"),
        (simple_spread_v4.parallel_env, {"num_envs": 8}, "multiple of 3"),
    ],
)
def test_what_cannot_share_a_policy_is_refused(env, settings, message):
    with pytest.raises(mt.UsageError, match=message):
        mt.train(mt.PPO(**settings), env)
