"""The compiled twins against Gymnasium, and the ways of naming an environment."""

import sys

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import CompiledCounter, Counter

import matinee as mt
from matinee.envs.opening import open_env

TWINS = [
    ("CartPole-v1", {}),
    ("CartPole-v1", {"sutton_barto_reward": True, "max_episode_steps": 300}),
    ("Pendulum-v1", {}),
    ("Pendulum-v1", {"g": 1.62}),
    ("Acrobot-v1", {}),
    ("MountainCar-v0", {}),
    ("MountainCar-v0", {"goal_velocity": 0.02}),
    ("MountainCarContinuous-v0", {}),
]


def pumping_action(env, obs):
    """Often a push along the motion, which reaches the walls, the speed limits and the goals."""
    space = env.action_space
    if env.np_random.random() < 0.2:
        return space.sample()
    if isinstance(space, gym.spaces.Discrete):
        return int(obs[-1] > 0) * (space.n - 1)
    return 1.2 * (space.high if obs[-1] > 0 else space.low)


@pytest.mark.parametrize(("name", "kwargs"), TWINS)
def test_a_twin_matches_gymnasium_step_by_step(name, kwargs):
    real = gym.make(name, **kwargs)
    with open_env(name, kwargs, "compiled") as source:
        twin = source.first
    assert (twin.observation_space, twin.action_space) == (real.observation_space, real.action_space)
    assert twin.max_episode_steps == real.spec.max_episode_steps
    step, observe = jax.jit(twin.step), jax.jit(twin.observe)
    real.action_space.seed(0)
    obs, terminations = real.reset(seed=0)[0], 0
    for _ in range(1500):
        action, before = pumping_action(real, obs), np.array(real.unwrapped.state, np.float32)
        obs, reward, terminated, truncated, _ = real.step(action)
        state, twin_reward, twin_terminated = step(before, action, None)
        assert_allclose(observe(state), obs, rtol=1e-4, atol=2e-5)
        assert_allclose(twin_reward, reward, rtol=1e-4, atol=1e-5)
        assert twin_terminated == terminated
        terminations += terminated
        if terminated or truncated:
            obs = real.reset()[0]
    assert terminations or name == "Pendulum-v1"


@pytest.mark.parametrize("name", sorted({name for name, _ in TWINS}))
def test_a_twin_starts_where_gymnasium_does(name):
    real = gym.make(name)
    with open_env(name) as source:
        starts = jax.vmap(source.first.reset)(jax.random.split(jax.random.key(0), 4000))
    real.reset(seed=0)
    expected = np.array([real.reset() and real.unwrapped.state for _ in range(4000)])
    gap = np.quantile(starts, [0, 0.25, 0.5, 0.75, 1], 0) - np.quantile(expected, [0, 0.25, 0.5, 0.75, 1], 0)
    assert (np.abs(gap) <= 0.04 * np.ptp(expected, axis=0)).all()


@pytest.mark.parametrize(
    ("name", "kwargs", "backend", "compiled"),
    [
        ("CartPole", {}, "auto", True),
        ("CartPole-v1", {}, "gymnasium", False),
        ("CartPole-v1", {"render_mode": "rgb_array"}, "auto", False),
        ("CartPole-v1", {"max_episode_steps": -1}, "auto", False),
        ("FrozenLake-v1", {}, "auto", False),
    ],
)
def test_a_twin_serves_only_if_it_honours_every_argument(name, kwargs, backend, compiled):
    with open_env(name, kwargs, backend) as source:
        assert (source.record.backend == "compiled") == compiled


def test_an_id_registered_anew_gets_no_twin(monkeypatch):
    monkeypatch.setitem(gym.registry, "CartPole-v1", gym.envs.registration.EnvSpec("CartPole-v1", Counter))
    with open_env("CartPole-v1") as source:
        assert isinstance(source.first.unwrapped, Counter)


@pytest.mark.slow
def test_files_and_modules_name_environments(tmp_path, monkeypatch):
    (tmp_path / "sibling_of_mine.py").write_text("from probes import Counter")
    (tmp_path / "mine.py").write_text(
        "import gymnasium\nfrom sibling_of_mine import Counter\n"
        "if 'Mine-v0' not in gymnasium.registry: gymnasium.register('Mine-v0', Counter)"
    )
    monkeypatch.setattr("sys.path", [*sys.path])
    for name in (f"{tmp_path / 'mine.py'}:Counter", "mine:Mine-v0"):
        assert mt.evaluate(lambda obs: 0, name, episodes=1, env_kwargs={"length": 5}).mean == 5


@pytest.mark.slow
def test_only_what_matinee_made_is_closed():
    made, closed = [], []

    class Closing(Counter):
        def __init__(self):
            super().__init__()
            made.append(self)

        def close(self):
            closed.append(self)

    config = mt.A2C(rollout_steps=1, hidden=(), steps=1)
    mt.train(config, Closing())
    assert not closed
    mt.train(config.replace(num_envs=3), Closing)
    assert len(closed) >= 3
    assert sorted(map(id, closed)) == sorted(map(id, made[1:]))


ONE = Counter()


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        ("CartPol-v1", {}, "no environment 'CartPol-v1'. Did you mean 'CartPole-v1'"),
        ("cartpole", {}, "Did you mean 'CartPole"),
        ("", {}, "no environment ''"),
        ("no_such_module:Env-v0", {}, "Could not import 'no_such_module'"),
        ("missing.py:Env", {}, "no file 'missing.py'"),
        (__file__, {}, "which class or function"),
        (f"{__file__}:Countr", {}, "Did you mean 'Counter'"),
        (42, {}, "not an environment"),
        (dict, {}, "gave a dict"),
        (gym.Env, {}, "observation_space"),
        ("CartPole-v1", {"env_kwargs": {"gravity": 1}}, "gravity"),
        ("CartPole-v1", {"backend": "jax"}, "backend must be one of"),
        ("FrozenLake-v1", {"backend": "compiled"}, "no compiled twin"),
        (Counter(), {"env_kwargs": {"length": 2}}, "already made"),
        (Counter(), {}, "num_envs is 2, but the environment given holds 1"),
        (lambda: ONE, {}, "One environment object fills several slots"),
        (lambda: Counter(action_space=gym.spaces.Text(3)), {}, "cannot use the space Text"),
    ],
)
def test_a_bad_environment_is_refused_with_its_cause(env, options, cause):
    with pytest.raises(mt.UsageError, match=cause):
        mt.train(mt.A2C(num_envs=2), env, **options)


@pytest.mark.parametrize(
    ("method", "code", "cause"),
    [
        ("reset", lambda self, key: jnp.array([0]), r"reset gives int32\[1\] and step gives float32\[1\]"),
        ("step", lambda self, state, action, key: (state, 1.0, False, False), "must return the next state"),
        (
            "step",
            lambda self, state, action, key: (state, 1.0 if state[0] else 0.0, False),
            "does not compile",
        ),
        ("max_episode_steps", 10**10, "max_episode_steps must be"),
    ],
)
def test_a_faulty_compiled_environment_is_refused(method, code, cause):
    halves = {"step": lambda self, state, action, key: (state + 0.5, 1.0, False)}
    with pytest.raises(mt.MatineeError, match=cause):
        mt.train(mt.A2C(), type(CompiledCounter)("Faulty", (CompiledCounter,), halves | {method: code}))


def test_a_changed_time_limit_takes_effect(monkeypatch):
    for limit in (3, 2):
        monkeypatch.setattr(CompiledCounter, "max_episode_steps", limit)
        assert mt.evaluate(lambda obs: 0, CompiledCounter, 1).mean == limit


def test_a_failure_to_close_loses_no_run():
    unclosable = type("Unclosable", (Counter,), {"close": lambda self: 1 / 0})
    with pytest.warns(UserWarning, match="Closing Unclosable failed"):
        assert mt.evaluate(lambda obs: 0, unclosable, 1).mean == 3


def test_a_category_outside_its_space_is_an_error():
    env = gym.wrappers.TransformObservation(Counter(), lambda obs: int(obs[0]), gym.spaces.Discrete(3))
    with pytest.raises(mt.EnvError, match=r"observation is 3, which is outside Discrete\(3\)"):
        mt.evaluate(lambda obs: 0, env)
