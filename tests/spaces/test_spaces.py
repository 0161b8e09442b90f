"""Any space, in any units: nests, mixed actions, masks, images and memory."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from probes import LINE, TWO, UNIT, Noise, trainer_for
from toy_tasks import Catch, Cue

import matinee as mt
from matinee.envs.opening import open_env
from matinee.networks.encoder import Convolution
from matinee.networks.heads import distribution, draw_noise
from matinee.networks.layers import Linear, uniform
from matinee.networks.normalizers import Normalizers
from matinee.ops.shuffle import sequence_indices
from matinee.spaces import Spaces
from matinee.spaces.actions import Actions

TINY = {"hidden": (4,), "num_envs": 2, "rollout_steps": 8, "steps": 32}
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
FLOATS = st.sampled_from([np.float16, np.float32, np.float64])
BOUNDED = st.builds(
    lambda low, width, shape, dtype: spaces.Box(dtype(low), dtype(low + width), shape, dtype),
    st.sampled_from([-0.1, 0, 1000]),
    st.sampled_from([0.7, 5000]),
    SHAPES,
    FLOATS,
) | st.builds(
    lambda shape, dtype: spaces.Box(1, 7, shape, dtype),
    SHAPES,
    st.sampled_from([np.uint8, np.int32, np.int64]),
)
OTHERS = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.Discrete(1, start=5),
        spaces.MultiDiscrete([2, 4], start=[-3, 1]),
        spaces.MultiDiscrete([[2, 3], [3, 2]], np.int8),
        spaces.MultiBinary(3),
        spaces.MultiBinary([2, 3]),
        spaces.Box(-np.inf, np.inf, (2,)),
        spaces.Box(0, 1, (2,), bool),
    ]
)


def nests(leaves):
    def nested(children):
        tuples = st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)
        return tuples | st.dictionaries(st.sampled_from("zab"), children, min_size=1).map(spaces.Dict)

    return st.recursive(leaves, nested, max_leaves=4)


def trains_saves_loads_and_acts(config, seen, done, folder):
    def make():
        return Noise(seen, done)

    run = mt.train(config, make, out=folder)
    loaded, obs = mt.load(folder), make().reset(seed=0)[0]
    assert (loaded.observation_space, loaded.action_space) == (seen, done)
    np.testing.assert_equal(loaded.step(obs), run.policy.step(obs))
    assert done.contains(loaded.step(obs)[0])
    assert done.contains(loaded.sample(obs))
    assert mt.evaluate(loaded, make, episodes=2).lengths.tolist() == [5, 5]


@pytest.mark.learning
@settings(max_examples=10)
@given(st.data(), nests(BOUNDED | OTHERS), st.sampled_from([mt.A2C, mt.PPO, mt.TRPO, mt.SAC, mt.D4PG]))
def test_any_nest_trains_saves_loads_and_acts(tmp_path_factory, data, seen, algorithm):
    off_policy = algorithm in (mt.SAC, mt.D4PG)
    done = data.draw(nests(BOUNDED if off_policy else BOUNDED | OTHERS))
    config = algorithm(**TINY, **({"warmup_steps": 8, "batch_size": 4} if off_policy else {"initial_std": 3}))
    trains_saves_loads_and_acts(config, seen, done, tmp_path_factory.mktemp("run"))


@pytest.mark.slow
def test_one_nest_of_everything_trains_saves_loads_and_acts(tmp_path):
    seen = spaces.Dict(
        b=spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiBinary([2, 3])]),
        a=spaces.Box(-1, 1, (), np.float64),
        c=spaces.Box(0, 255, (2, 9, 8), np.uint8),
        d=spaces.Box(-5, 5, (2,), np.int32),
    )
    done = spaces.Tuple(
        [
            spaces.Box(-0.1, 0.1, (2, 2), np.float64),
            spaces.MultiDiscrete([2, 4], start=[-3, 1]),
            spaces.MultiBinary(2),
        ]
    )
    trains_saves_loads_and_acts(mt.A2C(**TINY, network="gru", initial_std=3), seen, done, tmp_path)


@given(nests(BOUNDED | OTHERS), st.integers(0, 1000))
def test_every_choice_decodes_to_a_member(space, seed):
    actions, rng = Actions(space), np.random.default_rng(seed)
    indices = [rng.integers(count, size=4) for count in actions.counts]
    choice = np.column_stack([*indices, rng.normal(0, 3, (4, actions.num_amounts))]).astype(np.float32)
    batch = actions.to_numpy(actions.decode(choice[:, 0] if actions.is_one_index else choice))
    assert all(space.contains(actions.member(batch, slot)) for slot in range(4))


def test_a_mixed_distribution_is_the_product_of_its_parts():
    actions = Actions(spaces.Tuple([spaces.MultiDiscrete([2, 3]), UNIT]))
    output, mask = jnp.array([0, 0, *np.log([1, 3, 4]), 0.5]), jnp.array([1, 1, 1, 1, 0])
    policy = distribution(actions, output, jnp.zeros(1), mask)
    assert_allclose(policy.log_prob(jnp.array([0, 1, 0.5])), np.log(0.5 * 0.75 * 0.39894), rtol=1e-4)
    assert_allclose(policy.entropy(), 0.69315 + 0.56234 + 1.41894, rtol=1e-4)
    assert_allclose(
        policy.kl(distribution(actions, output * 0, jnp.zeros(1), mask)), 0.13081 + 0.125, rtol=1e-4
    )
    drawn = jax.vmap(policy.sample)(draw_noise(actions, jax.random.key(0), (4000,)))
    assert_allclose(drawn.mean(0), [0.5, 0.75, 0.5], atol=0.04)
    assert drawn[:, :2].max() == 1


@pytest.mark.parametrize(
    "space", [spaces.Text(5), spaces.Sequence(TWO), spaces.OneOf([TWO, UNIT]), spaces.Dict(a=spaces.Text(5))]
)
def test_other_spaces_are_refused_by_name(space):
    for pair in ((space, TWO), (LINE, space)):
        with pytest.raises(mt.UsageError, match=r"cannot use the space (Text|Sequence|OneOf)"):
            mt.train("ppo", Noise(*pair))


def test_categories_are_one_hot_from_their_start():
    blackjack = gym.make("Blackjack-v1")
    assert Spaces(blackjack.observation_space, TWO).observations.size == 45
    normalizers = Normalizers.empty(Spaces(spaces.MultiDiscrete([3, 2], start=[-1, 5]), TWO), True, True)
    assert normalizers.features((np.array([-1, 6]),)).tolist() == [1, 0, 0, 0, 1]


class Bandit(gym.Env):
    """One step, which pays a share for each part of the action that is at its lowest."""

    observation_space = spaces.Discrete(1, start=7)
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1),
        valves=spaces.MultiDiscrete([2, 4], start=[5, -2]),
        heat=spaces.Box(0, 5000),
    )

    def reset(self, *, seed=None, options=None):
        return 7, {}

    def step(self, action):
        hits = [action["gear"] == -1, *(action["valves"] == [5, -2]), 1 - action["heat"][0] / 5000]
        return 7, np.mean(hits), True, False, {}


@pytest.mark.parametrize("algorithm", [mt.PPO, pytest.param(mt.TRPO, marks=pytest.mark.slow)])
def test_the_first_option_is_learned_wherever_numbering_starts(algorithm):
    run = mt.train(algorithm(hidden=(4,), rollout_steps=16, lr=0.01), Bandit, steps=10_000)
    assert mt.evaluate(run.policy, Bandit, 1).mean == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e30])
def test_statistics_hold_in_any_units(scale):
    rows, valid = jnp.float32(np.array([[1.0], [2], [3], [6]]) * scale), jnp.ones(2, bool)
    normalizers = Normalizers.empty(Spaces(LINE, TWO), True, True)
    for half in (rows[:2], rows[2:]):
        normalizers = normalizers.with_observations((half,), valid).with_returns(half[:, 0], valid)
    assert_allclose(normalizers.features((rows,))[:, 0], np.array([-2, -1, 0, 3]) / 3.5**0.5, atol=1e-5)
    assert_allclose(normalizers.reward_scale, 12.5**0.5 * scale, rtol=1e-5)


class Strict(gym.Env):
    """Pays more for higher actions, forbids some at random, and insists on that."""

    observation_space, action_space = LINE, spaces.Discrete(4, start=1)

    def __init__(self, by="info"):
        self.by, self.time = by, 0
        if by == "method":
            self.action_masks = lambda: self.allowed

    def _next(self):
        self.allowed = self.np_random.permutation([True, False, False, self.np_random.random() < 0.5])
        if self.time == 3:
            self.allowed[:] = False  # as games do when they are over
        if self.by == "step" and not self.time:
            self.allowed[:] = True
            return np.zeros(1, np.float32), {}
        return np.zeros(1, np.float32), {} if self.by == "method" else {
            "action_mask": self.allowed.astype(np.int8)
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._next()

    def step(self, action):
        assert self.allowed[action - 1]
        self.time += 1
        obs, info = self._next()
        return obs, float(action), self.time == 3, False, info


def strict_vector(mode, by):
    return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([lambda: Strict(by)] * 2, autoreset_mode=mode))


@pytest.mark.parametrize("by", ["info", "method", "step"])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_masked_action_is_never_sent(mode, by):
    make = (lambda: Strict(by)) if mode is None else (lambda: strict_vector(mode, by))
    run = mt.train(mt.A2C(**TINY), make, steps=300)
    assert run.policy.masked
    assert run.metrics["entropy"].max() < np.log(4) * 0.75
    for policy in (run.policy, run.policy.sample):
        assert mt.evaluate(policy, make, episodes=10).lengths.tolist() == [3] * 10


@pytest.mark.learning
@pytest.mark.parametrize(
    "config", [mt.PPO(**TINY, network="gru"), mt.TRPO(**TINY), mt.TNPG(**TINY)], ids=["gru", "trpo", "tnpg"]
)
def test_the_other_algorithms_and_a_saved_policy_respect_masks(config, tmp_path):
    mt.train(config, Strict, steps=600, out=tmp_path)
    policy = mt.load(tmp_path)
    assert mt.evaluate(policy, Strict, episodes=20).lengths.tolist() == [3] * 20
    with pytest.warns(UserWarning, match="Pass it mask="):
        policy.step([0])


class CompiledStrict(mt.CompiledEnv):
    """Pays 1 for the one action that it allows, and takes a mixed action."""

    observation_space = LINE
    action_space = spaces.Dict(choice=spaces.Discrete(4), push=UNIT)

    def reset(self, key):
        return jax.random.randint(key, (), 0, 4)

    def observe(self, state):
        return jnp.zeros(1)

    def action_masks(self, state):
        return jnp.arange(4) == state

    def step(self, state, action, key):
        return state, (action["choice"] == state) + 0 * action["push"][0], jnp.bool(True)


@pytest.mark.slow
def test_a_compiled_environment_has_masks_too():
    run = mt.train(mt.A2C(**TINY), CompiledStrict())
    assert run.episodes.returns.tolist() == [1] * 32
    assert mt.evaluate(run.policy, CompiledStrict(), 8).mean == 1


@pytest.mark.parametrize(
    "mask",
    [
        [0, 1, 1, 0, 0],
        {"a": ([0, 1], np.array([1, 0, 0]))},
        {"a": [0, 1, 1, 0, 0], "b": None},
        ([0, 1], [1, 0, 0]),
    ],
)
def test_a_mask_may_be_flat_or_nested(mask):
    actions = Actions(spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=UNIT))
    assert actions.read_mask(mask).tolist() == [0, 1, 1, 0, 0]
    for bad, cause in (
        ([1, 1], "5 flags"),
        ([1, 1, 0, 0, 0], "in each choice"),
        ({"c": [1]}, "5 flags"),
        ([0, -np.inf, 0, 0, 0], "0 for forbidden"),
    ):
        with pytest.raises(mt.UsageError, match=cause):
            actions.read_mask(bad)


@pytest.mark.parametrize(
    ("space", "found"),
    [
        (spaces.Box(0, 255, (84, 96, 3), np.uint8), (84, 96, 3)),
        (spaces.Box(0, 255, (4, 84, 84), np.uint8), (84, 84, 4)),
        (spaces.Box(0, 255, (4, 20, 24, 3), np.uint8), (20, 24, 12)),
        (spaces.Box(0, 1, (10, 10)), (10, 10, 1)),
        (spaces.Box(-np.inf, np.inf, (50, 12)), None),
        (spaces.Box(0, 255, (128,), np.uint8), None),
        (spaces.Box(0, 255, (3, 3, 2), np.uint8), None),
    ],
)
def test_images_are_told_from_tables(space, found):
    assert [image.shape for image in Spaces(space, TWO, "auto").observations.images] == [found] * bool(found)
    assert not Spaces(space, TWO, "mlp").observations.images


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.optimized
def test_the_convolution_is_xlas(stride):
    rng, size = np.random.default_rng(0), 2 * stride
    x, linear = rng.normal(size=(2, 12, 16, 3)).astype(np.float32), Linear(rng, stride**2 * 3, 128, uniform())
    kernel = (
        linear.weight.reshape(stride, stride, 3, 2, 2, 32)
        .transpose(3, 0, 4, 1, 2, 5)
        .reshape(size, size, 3, 32)
    )
    expected = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    assert_allclose(jax.jit(lambda x: Convolution(linear, stride)(x))(x), np.maximum(expected, 0), atol=1e-5)


@pytest.mark.learning
def test_replay_keeps_pixels_as_bytes(tmp_path):
    import safetensors.numpy

    config = mt.SAC(**TINY, warmup_steps=8, batch_size=4)
    trains_saves_loads_and_acts(config, spaces.Box(0, 255, (12, 12, 3), np.uint8), UNIT, tmp_path)
    tensors = safetensors.numpy.load_file(tmp_path / "checkpoint.safetensors")
    assert {array.dtype for name, array in tensors.items() if "replay" in name and "obs" in name} == {
        np.dtype("uint8")
    }


@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 6), st.integers(0, 99))
@settings(max_examples=5)
def test_sequences_follow_time_and_cover_the_rollout(steps, envs, length, seed):
    length = min(length, steps * envs)
    draw = jax.jit(lambda key: sequence_indices(key, (steps, envs), steps * envs, length, 1))
    indices = np.asarray(draw(jax.random.key(seed)))
    assert set(indices.ravel()) == set(range(steps * envs))
    assert ((np.diff(indices, axis=1) == envs) | (indices[:, 1:] < envs)).all()


@pytest.mark.learning
def test_a_gru_is_trained_on_exactly_the_memories_that_it_acted_on():
    config = mt.PPO(
        network="gru", num_envs=3, rollout_steps=10, batch_size=14, sequence_steps=7, lr=0, initial_std=1
    )
    run = mt.train(config, "Pendulum-v1", env_kwargs={"max_episode_steps": 4}, steps=150)
    assert_allclose(run.metrics["kl"], 0, atol=1e-9)
    policy, obs = run.policy, np.eye(3)
    _, memory = policy.step(obs)
    assert_array_equal(policy.step(obs, memory * 0)[0], policy.step(obs)[0])
    assert (policy.step(obs, memory)[0] != policy.step(obs)[0]).all()
    with pytest.warns(UserWarning, match="policy.step"):
        policy(obs)


@pytest.mark.learning
def test_ppo_needs_its_gru_to_remember_a_cue():
    plain, gru = (mt.train(mt.PPO(network=name), Cue, steps=60_000).policy for name in ("mlp", "gru"))
    assert mt.evaluate(plain, Cue).mean < 0.3
    assert mt.evaluate(gru, Cue).mean > 0.9


@pytest.mark.slow
@pytest.mark.optimized
def test_a_rollout_of_pixels_becomes_floats_only_once():
    config = mt.PPO(num_envs=8, rollout_steps=256, batch_size=32).resolve(None)
    with open_env(Catch) as source:
        host = trainer_for(config, source)
        rollout = host._collect(0).rollout
        program = host._learn.code
    assert program.memory_analysis().temp_size_in_bytes < 1.5 * 4 * rollout.obs[0].size


@pytest.mark.learning
def test_ppo_learns_from_pixels():
    assert mt.evaluate(mt.train(mt.PPO(), Catch, steps=20_000).policy, Catch).mean > 0.9


@pytest.mark.parametrize("value", [0.7, 300.0, np.nan])
def test_whole_number_observations_hide_no_other_value(value):
    env = Noise(spaces.Box(0, 255, (1,), np.uint8), TWO)
    env.step = lambda action: (np.array([value]), 0, False, False, {})
    with pytest.raises(mt.EnvError, match=r"step 1. The observation .* does not fit"):
        mt.train(mt.A2C(hidden=()), env)


def test_many_categories_take_no_more_steps_than_a_few():
    def steps(count):
        normalizers = Normalizers.empty(Spaces(spaces.MultiDiscrete([3] * count), TWO), True, True)
        return len(jax.make_jaxpr(normalizers.features)((np.zeros((2, count), np.int32),)).eqns)

    assert steps(400) == steps(2)
