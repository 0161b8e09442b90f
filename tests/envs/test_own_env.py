"""The user's own environment: naming it, workers, infos, checking it, and its misbehaviour."""

import json
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose, assert_array_equal
from plants import PLANTS
from probes import LINE, TWO, Counter, Recording, same_weights

import matinee as mt
from matinee.cli.main import main
from matinee.envs.opening import open_env

SMALL = Recording(num_envs=2, rollout_steps=12, epochs=1, steps=48)
TESTS = str(Path(__file__).parents[1])

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_a_file_imports_its_siblings_either_way_and_prints(capsys):
    Path("sim").mkdir()
    Path("sim/physics_of_mine.py").write_text("LENGTH = 2")
    Path("sim/units.py").write_text("EXTRA = 1")
    Path("sim/env.py").write_text(
        "import physics_of_mine, probes\nfrom .units import EXTRA\n"
        "class Mine(probes.Counter):\n"
        "  def __init__(self, more): super().__init__(physics_of_mine.LENGTH + EXTRA + more)\n"
        "  def step(self, action): print('stepped'); return super().step(action)"
    )
    run = mt.train(SMALL.replace(num_envs=1), "sim/env.py:Mine", env_kwargs={"more": 1})
    assert set(run.episodes.length) == {4}
    assert capsys.readouterr().out == "stepped\n" * 48


def test_an_instance_is_never_copied_or_closed():
    env = Counter()
    env.lock, env.close = threading.Lock(), None
    assert mt.train(SMALL.replace(num_envs=None), env).config.num_envs == 1


def test_one_object_never_fills_two_places():
    env = Counter()
    wrapped = gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([lambda: env] * 2))
    for given in (lambda: env, lambda: gym.Wrapper(env), wrapped):
        with pytest.raises(mt.UsageError, match="several slots"):
            mt.train(SMALL, given)
    alone = SMALL.replace(num_envs=1)
    for given, other in ((env, env), (lambda: env, None)):
        with pytest.raises(mt.UsageError, match="several slots"):
            mt.train(alone, given, eval_every=10, eval_episodes=1, eval_env=other)
    with pytest.raises(mt.UsageError, match="eval_env="):
        mt.train(alone, env, eval_every=10)


class Walk(gym.Env):
    """Deterministic, with episodes whose length and ending depend on the actions."""

    observation_space, action_space = LINE, TWO

    def reset(self, *, seed=None, options=None):
        self.place, self.time = 0, 0
        return np.float32([0]), {"speed": 100}

    def step(self, action):
        self.place, self.time = self.place + 1 + action, self.time + 1
        info = {"speed": 1 + action, "stats": {"place": self.place}} | (
            {"goal": True} if self.place > 5 else {}
        )
        return np.float32([self.place]), float(action), self.place > 5, self.time == 4, info


def walks(mode):
    return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([Walk] * 3, autoreset_mode=mode))


def transitions(env, **options):
    """Each slot's first real transitions, when it takes the same actions however they are timed."""
    script, rows = np.random.default_rng(0).integers(2, size=(3, 40)), [[], [], []]
    with open_env(env, log_info=["speed"], **options) as source:
        envs = source.vector(3)
        (obs,), _ = envs.reset(np.random.SeedSequence(0))
        for _ in range(30):
            step = envs.step((np.array([script[slot, len(rows[slot])] for slot in range(3)]),))
            columns = (
                obs[:, 0],
                step.reward,
                step.terminated,
                step.truncated,
                step.next_obs[0][:, 0],
                step.info[:, 0],
            )
            for slot in np.flatnonzero(step.valid):
                rows[slot].append([column[slot] for column in columns])
            (obs,) = step.obs
    return np.array([each[:20] for each in rows])


@pytest.mark.slow
def test_every_autoreset_mode_and_workers_give_the_same_transitions():
    plain = transitions(Walk)
    assert plain[..., 2].any()
    assert (plain[..., 3] > plain[..., 2]).any()
    for mode in AutoresetMode:
        assert_array_equal(transitions(walks(mode)), plain)
    assert_array_equal(transitions(Walk, workers=2), plain)


@pytest.mark.slow
def test_workers_find_an_id_that_only_this_process_knows_and_change_nothing():
    class Local(Counter):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, self.np_random.random() + float(jnp.float32(action)), *rest

    gym.register("Local-v0", Local)
    try:
        alone, spread = (mt.train(SMALL, "Local-v0", workers=workers) for workers in (0, 2))
    finally:
        del gym.registry["Local-v0"]
    assert same_weights(alone.policy, spread.policy)
    assert_array_equal(alone.episodes.returns, spread.episodes.returns)


@pytest.mark.slow
def test_workers_need_no_main_guard():
    Path("script.py").write_text(
        textwrap.dedent("""
        import gymnasium as gym, matinee as mt, probes
        print("started")
        class Mine(probes.Counter): pass
        gym.register("Mine-v0", "__main__:Mine")
        print(mt.train(mt.A2C(hidden=()), "Mine-v0", steps=1, workers=2).steps)
        """)
    )
    environment = os.environ | {"PYTHONPATH": TESTS}
    result = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, env=environment, timeout=100
    )
    assert (result.stdout, result.stderr) == ("started\n128\n", "")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: os._exit(3), r"0 to 0 died at their step 30 \(exit status 3\)"),
        (lambda: 1 / 0, "(?s)step 30. ZeroDivisionError.*line .*, in step"),
    ],
)
def test_a_worker_that_fails_is_an_error_and_the_run_is_kept(fault, cause):
    class Failing(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            return fault() if self.steps == 30 else (np.zeros(1), 0, False, False, {})

    def make():
        env = gym.make("CartPole-v1").unwrapped
        env.observation_space, env.reset = LINE, lambda **_: (np.zeros(1), {})
        return Failing(env)

    with pytest.raises(mt.EnvError, match=cause):
        mt.train(SMALL, make, steps=1000, workers=2, out="a")
    assert json.loads(Path("a/outcome.json").read_text())["steps"] == 48


@pytest.mark.slow
@pytest.mark.parametrize("env", [Walk, walks(AutoresetMode.NEXT_STEP), walks(AutoresetMode.SAME_STEP)])
def test_info_values_are_logged_for_each_episode(env):
    names = ["stats.place", "speed:sum", "speed:mean", "speed:max", "goal"]
    episodes = mt.train(SMALL.replace(num_envs=3), env, steps=200, log_info=names, out="a").episodes
    info = episodes.info
    assert_array_equal(info["stats.place"], episodes.returns + episodes.length)
    assert_array_equal(info["speed:sum"], info["stats.place"])
    assert_allclose(info["speed:mean"], info["speed:sum"] / episodes.length)
    assert_array_equal(info["speed:max"], 1 + (episodes.returns > 0))
    assert_array_equal(info["goal"], np.where(info["stats.place"] > 5, 1, np.nan))
    assert Path("a/episodes.csv").read_text().startswith("step,return,length,env_index,info/stats.place,")


def test_a_missing_or_unloggable_info_is_reported():
    with pytest.warns(UserWarning, match="never held 'sped'"):
        mt.train(SMALL, Walk, log_info="sped")
    with pytest.raises(mt.EnvError, match=r"info\['stats'\] must be one number"):
        mt.train(SMALL, Walk, log_info="stats")


@pytest.mark.slow
def test_envpool_is_seeded_and_its_reset_steps_are_not_counted():
    envpool = pytest.importorskip("envpool")
    config = mt.A2C(hidden=(4,), num_envs=2, steps=300)
    first, again, other = (
        mt.train(config, "CartPole-v1", backend="envpool", seed=seed) for seed in (0, 0, 1)
    )
    assert first.episodes.length.tolist() == again.episodes.length.tolist() != other.episodes.length.tolist()
    assert_array_equal(first.episodes.returns, first.episodes.length)
    assert len(mt.train(config, envpool.make_gymnasium("CartPole-v1", num_envs=2)).episodes) > 5
    with pytest.raises(mt.UsageError, match="Did you mean 'CartPole-v1'"):
        mt.train(config, "CartPol-v1", backend="envpool")


class GoesBad(mt.CompiledEnv):
    bad: np.ndarray  # what the observation and the reward are multiplied by at step 50
    observation_space, action_space = gym.spaces.Dict(x=LINE), TWO

    def reset(self, key):
        return jnp.float32(0)

    def observe(self, state):
        return {"x": jnp.where(state == 50, self.bad[0], state)[None]}

    def step(self, state, action, key):
        return state + 1, jnp.where(state == 49, self.bad[1], 1), jnp.bool(False)


@pytest.mark.parametrize(("bad", "field"), [([np.nan, 1], r"observation\['x'\]"), ([1, np.inf], "reward")])
def test_a_compiled_environment_is_blamed_for_its_own_nan(bad, field):
    config = mt.A2C(hidden=(), num_envs=2, rollout_steps=8)
    with pytest.raises(mt.EnvError, match=f"Environment 0 failed at its step 50. The {field} is not finite"):
        mt.train(config, GoesBad(np.float32(bad)), out="a", checkpoint_every=0)
    assert np.isfinite(mt.load("a").value({"x": [1]}))
    assert mt.resume("a", env=GoesBad(np.ones(2, np.float32)), steps=200).steps == 208


@pytest.mark.parametrize(
    ("config", "field"),
    [
        (mt.SAC(steps=10**9, replay_size=10**9), "replay_size"),
        (mt.PPO(num_envs=2**20, rollout_steps=32), "num_envs × rollout_steps"),
        (mt.SAC(batch_size=10**6, steps=2000), "batch_size"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_before_the_copies_are_made(config, field):
    made = []

    def make():
        made.append(env := Counter(action_space=gym.spaces.Box(0, 1)))
        env.observation_space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)
        return env

    with pytest.raises(mt.UsageError, match=rf"need [\d,.]+ GB .* Lower {field}\."):
        mt.train(config, make)
    assert len(made) <= 3, "the first, and the two that show whether copies are independent"


class Unseeded(Walk):
    def step(self, action):
        return np.float32([np.random.default_rng().random()]), *super().step(action)[1:]


class Infinite(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.inf if obs[0] == 50 else 0.0, *rest


class NeverReset(Counter):
    def reset(self, *, seed=None, options=None):
        return self.count.copy(), {}


def test_the_summary_says_when_it_counts_unfinished_episodes():
    run = mt.train(mt.A2C(num_envs=1), lambda: NeverReset(40), steps=400)
    assert "(1 unfinished, and longer than those before)" in repr(run)


@pytest.mark.parametrize(
    ("env", "failed"),
    [
        (PLANTS["CompressorHouse"], set()),
        ("Taxi-v4", set()),
        (Unseeded, {"seeding"}),
        (lambda: Counter(reuse=True), set()),
        (lambda: Counter(-1), {"episodes end"}),
        (lambda: NeverReset(40), {"episodes end", "seeding"}),
        (lambda: Infinite(100), {"sound steps"}),
    ],
)
def test_check_finds_each_kind_of_fault(env, failed, monkeypatch):
    monkeypatch.setattr("matinee.checkup.MAX_STEPS", 2000)
    monkeypatch.setattr("matinee.checkup.SECONDS", np.inf)
    problems = mt.check(env).problems
    assert {name for name, problem in problems.items() if problem} == failed


def test_the_check_command_describes_the_environment(capsys):
    assert main(["check", f"{TESTS}/plants.py:HeatedRoom"]) == 0
    printed = capsys.readouterr().out
    for expected in (
        "Box(0.0, 5000.0",
        "a second",
        "episodes of 144 steps",
        "a2c, ppo, trpo, tnpg, ddpg, d4pg, td3, sac",
    ):
        assert expected in printed
    assert main(["check", f"{TESTS}/probes.py:Counter", "--env-kwargs", '{"reuse": true}', "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["algorithms"] == ["a2c", "ppo", "trpo", "tnpg", "sac"]
    assert "one array again and again" in found["advice"][0]
    assert main(["check", f"{__file__}:Unseeded"]) == 1
