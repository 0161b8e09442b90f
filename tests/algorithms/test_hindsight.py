"""Hindsight: the goals that replay gives, their rewards and endings, and learning from them."""

import gymnasium as gym
import jax
import numpy as np
import pytest

import matinee as mt
from matinee.envs.goals import GoalStep, GoalTask
from matinee.envs.rollout import Rollout
from matinee.networks.normalizers import Normalizers
from matinee.replay.buffer import Replay
from matinee.replay.minibatch import draw_minibatch
from matinee.spaces import Spaces
from matinee.training.relabeller import Relabeller


class Reach(gym.Env):
    """A point that must come within 0.1 of a goal, which random play almost never does."""

    def __init__(self, size=4, ends_on_success=False):
        point = gym.spaces.Box(-1, 1, (size,))
        self.observation_space = gym.spaces.Dict(observation=point, achieved_goal=point, desired_goal=point)
        self.action_space, self.ends_on_success = point, ends_on_success

    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(achieved - desired) > 0.1)

    def observe(self):
        return {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = np.float32(self.np_random.uniform(-1, 1, (2, *self.action_space.shape)))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.point, self.steps = np.clip(self.point + 0.2 * action, -1, 1), self.steps + 1
        reward = self.compute_reward(self.point, self.goal, {})
        ends = self.ends_on_success and reward == 0
        return self.observe(), reward, ends, self.steps >= 20, {"is_success": reward == 0}


def task_of(env):
    return GoalTask(env, Spaces(env.observation_space, env.action_space))


def steps_to(*outcomes):
    """Each outcome is a position, a reward and an ending. The goal is at 0."""
    return [GoalStep(np.float32([x]), np.float32([0]), {"toll": 3.0}, *rest) for x, *rest in outcomes]


LAST_AND_OWN = np.array([[1, 0], [1, 1]])


def test_what_does_not_depend_on_the_goal_stays():
    cost, crash = -0.25, -5
    episode = steps_to((0.5, -1 + cost, False), (0.9, -1 + crash, True))
    rewards, terminated, is_ahead = task_of(Reach(1)).relabel(episode, LAST_AND_OWN)
    assert is_ahead.tolist() == [[True, False], [False, False]]
    assert rewards.tolist() == [[-1 + cost, cost], [crash, crash]]
    assert terminated.tolist() == [[False, False], [True, True]]


def test_success_ends_a_relabelled_step_once_it_has_ended_a_real_one():
    rewards, terminated, _ = task_of(Reach(1)).relabel(
        steps_to((0.5, -1, False), (0, 0, True)), np.array([[0], [0]])
    )
    assert rewards.tolist() == [[0], [-1]]
    assert terminated.tolist() == [[True], [False]]


def test_an_environments_own_termination_and_infos_are_used():
    class Tolled(Reach):
        def compute_reward(self, achieved, desired, info):
            return info["toll"] * super().compute_reward(achieved, desired, info)

        def compute_terminated(self, achieved, desired, info):
            return np.array_equal(achieved, desired)

    env = gym.wrappers.TransformReward(Tolled(1), lambda reward: 10 * reward)
    rewards, terminated, _ = task_of(env).relabel(
        steps_to((0.5, -30, False), (0.9, -30, False)), LAST_AND_OWN
    )
    assert rewards.tolist() == [[-30, 0], [0, 0]]
    assert terminated.tolist() == [[False, True], [True, True]]


def test_replayed_goals_come_later_in_the_same_episode():
    """Each state is its own number: 100 times its episode's, plus its step."""
    env = Reach(1)
    spaces = Spaces(env.observation_space, env.action_space)
    config = mt.SAC(hindsight=0.5, gamma=0.5, num_envs=2, rollout_steps=1, batch_size=2000, recency=None)
    relabeller, replay = Relabeller(task_of(env), 0), Replay.empty(spaces, 64, with_goals=True)
    insert, lengths = jax.jit(Replay.insert), np.array([[5, 7]])
    for step in range(50):  # the ring goes round
        state = np.float32(100 * (2 * (step // lengths) + np.arange(2)) + step % lengths)[..., None]
        goal, yes = np.full_like(state, -50), np.ones((1, 2), bool)
        ends, rewards = step % lengths == lengths - 1, np.float32([[-1, -1]])
        rollout = Rollout(
            (state, state, goal), state, (), rewards, ~yes, ends, (state + 1, state + 1, goal), yes
        )
        replay = insert(replay, relabeller.add(rollout, np.full((1, 2), {})))
    batch = draw_minibatch(replay, None, Normalizers.empty(spaces, False, False), config, jax.random.key(0))
    (state, _, goal), (next_state, _, next_goal) = (
        np.asarray(batch.features).T,
        np.asarray(batch.next_features).T,
    )
    other = goal != -50
    assert 0.35 < other.mean() <= 0.53
    assert (goal == next_goal).all()
    assert (goal[other] // 100 == state[other] // 100).all()
    assert (goal[other] > state[other]).all()
    assert (next_state[other] == state[other] + 1).all()
    assert (next_state[~other] > state[~other] + 1).any()  # real goals keep their longer windows
    np.testing.assert_array_equal(np.asarray(batch.reward)[other], -1.0 * (goal != next_state)[other])
    assert set(np.asarray(batch.discount)[other]) == {0.5}


def test_it_needs_a_goal_environment():
    with pytest.raises(mt.UsageError, match="compute_reward"):
        mt.train(mt.SAC(hindsight=0.8), "Pendulum-v1")


SMALL = mt.SAC(hidden=(64, 64), batch_size=64, steps=8000, warmup_steps=400)


@pytest.mark.slow
@pytest.mark.optimized
def test_it_is_on_by_default_and_solves_a_sparse_task(tmp_path):
    assert mt.train(SMALL, Reach, steps=2000, out=tmp_path).config.hindsight == 0.8
    with pytest.warns(UserWarning, match="episodes start afresh"):
        run = mt.resume(tmp_path, env=Reach, steps=SMALL.steps)
    assert mt.evaluate(run.policy, Reach, 50).info_means["is_success"] > 0.8


@pytest.mark.learning
def test_without_it_that_task_is_not_solved():
    run = mt.train(SMALL.replace(hindsight=0), Reach)
    assert mt.evaluate(run.policy, Reach, 50).info_means["is_success"] < 0.2


@pytest.mark.learning
@pytest.mark.parametrize(
    ("config", "options"),
    [
        (mt.TD3(), {"env_kwargs": {"ends_on_success": True}}),
        (mt.DDPG(frames=2), {}),
        (mt.D4PG(), {"workers": 2}),
    ],
)
def test_the_other_algorithms_solve_it(config, options):
    run = mt.train(config.replace(hidden=(64, 64), batch_size=64), Reach, steps=12_000, **options)
    assert mt.evaluate(run.policy, Reach, 50).info_means["is_success"] > 0.7
