"""Guesses about an environment are checked before training, and training says what it found."""

import json
import random
import sys
import types
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import acrobot, cartpole
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose, assert_array_equal
from probes import same_weights
from simulators import Boxes, Corridor, Dice, Drill, Fortran, Gauge, Knob, Logbook, Station, Whisper

import matinee as mt
from matinee.cli.main import main
from matinee.envs.opening import open_env

TINY = mt.A2C(hidden=(), rollout_steps=8, steps=128)
SIMULATORS = Path(__file__).parents[1] / "simulators.py"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def findings(env):
    with open_env(env) as source:
        return source.spaces.findings


def copies(env):
    with open_env(env) as source:
        return source.copies


def exported(policy, obs):
    onnxruntime = pytest.importorskip("onnxruntime")
    return onnxruntime.InferenceSession(mt.export(policy, "a.onnx")).run(None, obs)[0]


class Clock(Knob):
    """A Unix time, in a space that says float32."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def pose(self):
        return 1.7e9 + 30 * super().pose()


def test_a_large_offset_keeps_its_digits_in_training_files_and_onnx():
    run = mt.train(TINY, Clock, out="a")
    assert_allclose(run.policy.weights[1].observations.moments.std, 14, rtol=0.2)
    obs = 1.7e9 + np.array([[-20.0], [-19.0], [20.0]])
    actions = mt.load("a")(obs)
    assert len(np.unique(actions)) == 3
    assert_allclose(exported(run.policy, {"obs": obs}), actions, atol=1e-6)
    with pytest.warns(UserWarning, match="start afresh"):
        resumed = mt.resume("a", env=Clock, steps=256).policy
    assert resumed.spaces == run.policy.spaces


def test_a_plain_function_sees_every_digit():
    env = Gauge(centre=1.7e9, span=30)
    assert mt.evaluate(lambda obs: int(obs[0] > 1.7e9), env, episodes=2).mean == 50


def test_an_offset_is_found_in_a_value_that_changes_only_between_episodes():
    class Dated(Gauge):
        def pose(self):
            self.needle = self.needle if self.time else self.np_random.normal()
            return np.array([1.7e9 + 30 * self.needle])

    assert_allclose(findings(Dated).origins[0], 1.7e9, atol=100)


def test_only_a_changing_value_gets_an_offset():
    assert not findings(partial(Gauge, glitch=1e9 + 1, glitch_rate=1)).origins
    assert not findings(partial(Gauge, span=1e9)).origins


def test_values_are_not_rounded_to_a_narrow_dtype():
    moments = mt.train(TINY, Whisper).policy.weights[1].observations.moments
    assert_allclose(moments.std, 1e-8, rtol=0.1)


class Battery(Station):
    def mark(self, action):
        return action[0] * self.demand


class Taxed(Station):
    def mark(self, action):
        return -0.01 + action[0] / self.capacity * self.demand - 0.06 * (action[0] != 0)


@pytest.mark.parametrize(
    ("env", "unit"),
    [
        (Station, None),
        (partial(Station, 2**30), None),
        (partial(Station, low=-1e9), None),
        (partial(Battery, low=-1e9), None),
        (partial(Station, 1e4), None),
        (partial(Taxed, 1e6, low=-1e6), None),
        (partial(Knob, bound=1e9), 1),
        (partial(Knob, bound=99999, clips=True), 1),
        (partial(Knob, bound=np.inf), 1),
        (partial(Station, 3e5, high=np.inf), 1e5),
    ],
)
def test_a_bound_is_real_unless_far_smaller_actions_are_already_too_large(env, unit):
    assert findings(env).units.get(0) == unit


def test_a_squashed_policy_refuses_a_bound_that_is_none_with_the_cure():
    with pytest.raises(mt.UsageError, match="Give their true range"):
        mt.train("sac", partial(Knob, bound=1e9))


class Shown(Drill):
    def __init__(self, draw):
        self.draw, self.observation_space = draw, spaces.Box(0, 1, draw(np.random.default_rng()).shape)

    def pose(self):
        return np.float32(self.draw(self.np_random))

    def mark(self, action):
        return 0


def blob(rng):
    rows, columns = np.mgrid[:24, :24] - rng.uniform(0, 24, (2, 1, 1))
    return np.exp(-(rows**2 + columns**2) / 30)


@pytest.mark.parametrize(
    ("env", "is_table"),
    [
        (Logbook, True),
        (partial(Shown, lambda rng: rng.integers(9, size=(10, 12)) / np.where(np.arange(12), 9, 900)), True),
        (partial(Shown, lambda rng: np.tile(rng.random(20), (60, 1))), True),
        (partial(Shown, lambda rng: rng.random((4, 10, 12))), True),
        (partial(Shown, lambda rng: rng.integers(3, size=(10, 10)) / 2), False),
        (partial(Shown, lambda rng: rng.random((10, 10, 4)) < 0.1), False),
        (partial(Shown, blob), False),
    ],
)
def test_a_table_is_told_from_a_board_or_a_picture(env, is_table):
    with open_env(env) as source:
        assert bool(source.spaces.seen_by("auto").observations.images) != is_table
        assert source.spaces.seen_by("cnn").observations.images


class OwnDice(Gauge):
    def __init__(self):
        super().__init__()
        self.dice = np.random.default_rng()

    def mark(self, action):
        return self.dice.random() + random.random()


class Cursor(Gauge):
    row = 0

    def mark(self, action):
        self.row += 1
        return self.row


class Wild(Gauge):
    def mark(self, action):
        return np.random.default_rng().random()


class SharedClock(Gauge):
    def reset(self, **options):
        SharedClock.now = 0
        return super().reset(**options)

    def step(self, action):
        SharedClock.now += 1
        return *super().step(action)[:3], SharedClock.now >= 50, {}


class Licensed(Gauge):
    taken = False

    def __init__(self):
        assert not Licensed.taken, "no licence is left"
        Licensed.taken = True
        super().__init__()

    def close(self):
        Licensed.taken = False


@pytest.mark.parametrize(
    ("env", "expected"),
    [(Gauge, "independent"), (OwnDice, "independent"), (Cursor, "independent"), (Fortran, "shared"),
     (Licensed, "shared"), (SharedClock, "shared"), (Wild, "unknown")],
)  # fmt: skip
def test_copies_are_tested_for_independence(env, expected):
    assert copies(env) == expected


@pytest.mark.slow
def test_copies_that_share_state_never_share_a_process():
    def marked(run):
        """What the policy earns, which is only as many as it got right if nothing came between."""
        return mt.evaluate(run.policy, Fortran, episodes=4).returns

    run = mt.train(TINY, Fortran)
    assert run.config.num_envs == 1
    assert_array_equal(marked(run), mt.evaluate(run.policy, Fortran(), episodes=4).returns)
    with open_env(Fortran) as source:
        envs = source.vector(2)
        (obs,), _ = envs.reset(np.random.SeedSequence(0))
        for _ in range(10):
            step = envs.step(((obs[:, 0] > 0).astype(np.int64),))
            assert step.reward.all()
            (obs,) = step.obs
    evaluated = mt.train(TINY, Fortran, eval_every=20, eval_episodes=1)
    assert same_weights(evaluated.policy, run.policy)


def test_the_global_generators_are_seeded_and_given_back():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002

    before = states()
    first, second, other = (mt.train(TINY, Dice, seed=seed) for seed in (1, 1, 2))
    assert_array_equal(*(mt.evaluate(first.policy, Dice, 3).returns for _ in range(2)))
    assert states() == before
    assert same_weights(first.policy, second.policy)
    assert not same_weights(first.policy, other.policy)
    draws = []
    watched = mt.train(TINY, Dice, seed=1, callback=lambda run: draws.append(random.random()))
    assert same_weights(first.policy, watched.policy)
    assert len(set(draws)) == len(draws) > 1


@pytest.mark.slow
def test_a_mask_in_the_observation_is_obeyed_everywhere():
    policy = mt.train(TINY, Boxes, out="a").policy
    mt.evaluate(policy, Boxes, episodes=4, sample=True)
    mt.evaluate(lambda obs, mask: mask.argmax(), Boxes, episodes=2)
    assert mt.check(Boxes).passed
    obs = {"worth": np.ones((9, 9), np.float32), "action_mask": np.eye(9, dtype=np.int8)}
    assert_array_equal(mt.load("a")(obs), np.arange(9))
    assert_array_equal(exported(policy, {f"obs.{key}": value for key, value in obs.items()}), np.arange(9))


def test_what_is_only_called_a_mask_is_a_feature():
    class Padded(Boxes):
        action_space = spaces.Discrete(4)

    with pytest.warns(UserWarning, match=r"\['action_mask'\] is read as a plain feature"):
        assert not findings(Padded).mask


class Hidden(gym.Wrapper):
    """Moves the mask out of the observation, into the info or a property."""

    def __init__(self, key):
        super().__init__(gym.wrappers.FilterObservation(Boxes(), ["worth"]))
        self.key = key

    def told(self, *result):
        return *result[:-1], result[-1] | ({self.key: self.unwrapped.shut.copy()} if self.key else {})

    def reset(self, **options):
        return self.told(*super().reset(**options))

    def step(self, action):
        return self.told(*super().step(action))

    @property
    def action_masks(self):
        return None if self.key else self.unwrapped.shut


@pytest.mark.parametrize("key", ["action_mask", "action_masks", None])
@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_masks_and_infos_are_read_from_lists_and_properties(key, mode):
    env = Hidden(key)
    if mode:
        env = gym.vector.SyncVectorEnv([partial(Hidden, key)] * 2, autoreset_mode=mode)
        env = gym.wrappers.vector.DictInfoToList(env)
    result = mt.evaluate(lambda obs, mask: mask.argmax(), env, episodes=6, log_info=["is_success:sum"])
    assert result.info["is_success:sum"].tolist() == [5] * 6


def test_train_and_check_say_what_they_made_of_it(capsys):
    assert main(["train", "a2c", f"{SIMULATORS}:Fortran", "--hidden", "", "--steps", "1", "--lam", "1"]) == 0
    said = capsys.readouterr().err.splitlines()[:3]
    assert "the defaults and your changes: 1 steps in 1 copy" in said[0]
    assert said[1] == "A linear network reads 1 quantity; no action masks."
    assert "its copies share their state" in said[2]
    for env, expected in [
        (Clock, "a large offset is taken out of observation[0]"),
        (Fortran, "share their state"),
        (Logbook, "read as a table"),
        (Boxes, "masks are obeyed"),
        ("CartPole-v1", "the preset for CartPole-v1"),
    ]:
        assert expected in str(checkup := mt.check(env))
        assert checkup.passed


def test_check_names_an_entry_outside_its_bounds_and_fails_nothing_for_it():
    env = Gauge(span=5)
    env.observation_space = spaces.Box(-1, 1, (1,))  # float32, though the values are float64
    checkup = mt.check(env)
    assert checkup.passed
    assert checkup.advice[0].startswith("The observation[0] was ")


@pytest.mark.slow
def test_eval_shows_both_ways_of_playing_when_they_differ(capsys):
    run, words = mt.train(TINY, Corridor, out="a"), ["eval", "a", "--env", f"{SIMULATORS}:Corridor"]
    drawn = mt.evaluate(run.policy, Corridor, 20, sample=True, log_info=["is_success"])
    assert drawn.info["is_success"].tolist() == [1] * 20
    assert main([*words, "--episodes", "20", "--log-info", "is_success"]) == 0
    greedy, sampled, advice = capsys.readouterr().out.splitlines()
    assert "mean return -100 " in greedy
    assert greedy.endswith("mean is_success 0")
    assert str(drawn) in sampled
    assert "--sample" in advice
    assert main([*words, "--episodes", "20", "--sample", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] == drawn.mean


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "value"),
    [
        ("CartPole-v1", cartpole.CartPoleEnv, "step", lambda self, action: None),
        ("Acrobot-v1", acrobot.AcrobotEnv, "LINK_MASS_1", 2.0),
        ("Acrobot-v1", acrobot, "wrap", lambda x, low, high: x),
    ],
)
def test_a_patched_environment_gets_no_twin(name, owner, attribute, value, monkeypatch):
    def backend():
        with open_env(name) as source:
            return source.record.backend

    gym.make_vec(name, 2, "sync").close()  # which may write into the class's metadata
    assert backend() == "compiled"
    monkeypatch.setattr(owner, attribute, value)
    assert backend() == "gymnasium"


@pytest.mark.slow
def test_a_function_that_makes_a_registered_environment_gets_its_preset():
    tuned = mt.preset("ppo", "Acrobot-v1")
    assert mt.preset("ppo", lambda: gym.make("Acrobot-v1")) == tuned
    run = mt.train("ppo", lambda: gym.make("Acrobot-v1"), steps=1)
    assert run.config == tuned.replace(steps=1)


def test_a_presets_buffer_follows_its_budget():
    sizes = [mt.preset("sac", "Humanoid-v5", steps=steps).replay_size for steps in (10**4, 2 * 10**6, 10**8)]
    assert sizes == [30_000, 300_000, 1_000_000]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "package"), [("FetchReach-v4", "gymnasium-robotics"), ("highway-v0", "highway-env")]
)
def test_a_well_known_id_imports_its_package_or_names_it(name, package, monkeypatch, tmp_path):
    module = package.replace("-", "_")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(mt.UsageError, match=f'pip install "{package}"'):
        mt.check(name)
    monkeypatch.undo()
    (tmp_path / f"{module}.py").write_text(
        f"import gymnasium\ngymnasium.register({name!r}, 'simulators:Gauge')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert mt.evaluate(lambda obs: int(obs[0] > 0), name, episodes=1).mean == 50
    finally:
        del gym.registry[name], sys.modules[module]


def test_an_atari_return_is_the_whole_games_score():
    pytest.importorskip("envpool")

    def first_game(**options):
        fire = mt.evaluate(lambda obs: 1, "SpaceInvaders-v5", 1, backend="envpool", env_kwargs=options)
        return fire.mean, fire.lengths[0]

    (score, steps), (whole_score, whole_steps) = (
        first_game(episodic_life=True, reward_clip=True),
        first_game(),
    )
    assert score % 5 == 0
    assert_allclose([score, steps], [whole_score, whole_steps], rtol=0.5)


class Box:
    """As Gym's own is to Gymnasium: alike, but of another class."""

    low, high, shape, dtype = np.zeros(1, np.float32), np.full(1, 9, np.float32), (1,), np.dtype(np.float32)


class Veteran:
    observation_space, action_space = Box(), type("Discrete", (), {"n": 2})()

    def seed(self, seed):
        self.dice = np.random.default_rng(seed)

    def reset(self):
        self.time = 0
        return [0]

    def step(self, action):
        self.time += 1
        return (
            [self.time],
            self.dice.random(),
            action == 1 or self.time == 3,
            {"TimeLimit.truncated": action == 0},
        )


class HalfPorted(Veteran, gym.Env):
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.seed(seed)
        return super().reset()


class Forwarding(HalfPorted):
    def reset(self, **ignored):
        return Veteran.reset(self)


WRAPPED = [lambda kind=kind: gym.wrappers.TimeLimit(kind(), 9) for kind in (HalfPorted, Forwarding)]


@pytest.mark.parametrize(
    "env", [Veteran, Veteran(), HalfPorted, Forwarding, *WRAPPED, "Veteran-v0", "OldRegistry-v0"]
)
def test_the_old_gym_api_is_taken_as_it_is(env, monkeypatch):
    monkeypatch.setitem(gym.registry, "Veteran-v0", gym.envs.registration.EnvSpec("Veteran-v0", Veteran))
    old = types.SimpleNamespace(entry_point=Veteran, kwargs={}, reward_threshold=None, max_episode_steps=9)
    monkeypatch.setitem(sys.modules, "gym", types.SimpleNamespace(spec={"OldRegistry-v0": old}.__getitem__))
    with open_env(env) as source:
        envs = source.vector(1)
        envs.reset(np.random.SeedSequence(0))
        steps = [envs.step((np.array([action]),)) for action in (0, 0, 0, 1)]
    assert [(step.terminated[0], step.truncated[0]) for step in steps] == [(0, 0), (0, 0), (0, 1), (1, 0)]
    assert same_weights(*(mt.train(TINY.replace(num_envs=1), env).policy for _ in range(2)))


class Moody(Gauge):
    @property
    def observation_space(self):
        return self.missing


class Talking(Gauge):
    observation_space = spaces.Dict(seen=Gauge.observation_space, mission=spaces.Text(9))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: mt.train("ppo", Moody), "observation_space failed. AttributeError: .* 'missing'"),
        (lambda: mt.train("ppo", Talking), r"Text.* of the observation\['mission'\].*FilterObservation"),
        (lambda: mt.train("ppo", Gauge, policy="MlpPolicy"), "Leave it out"),
        (lambda: mt.SAC(target_entropy=-6), "for each component .* divide it by their number"),
    ],
)
def test_a_refusal_names_the_real_cause(call, cause):
    with pytest.raises(mt.UsageError, match=cause):
        call()
