"""`frames`: stacks while acting, in replay, and in a saved policy."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import matinee as mt
from matinee.envs.rollout import Rollout
from matinee.ops import frames
from matinee.replay.buffer import Replay
from matinee.spaces import Spaces
from matinee.storage.checkpoint import Checkpoint

SPACES = Spaces(gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Box(-1, 1, (1,)), frames=3)
LAYOUT = SPACES.observations


def test_the_first_observation_stands_in_for_earlier_ones():
    history, stacks = jnp.zeros(LAYOUT.history_size), []
    for value in (5.0, 6.0, 7.0, 8.0):
        (stack,), history = frames.remember(LAYOUT, history, (jnp.array([value]),))
        stacks.append(stack.ravel().tolist())
    assert stacks == [[5, 5, 5], [5, 5, 6], [5, 6, 7], [6, 7, 8]]
    assert frames.as_changes(jnp.array([1.0, 10, 2, 30, 4, 60]), 3).tolist() == [1, 20, 2, 30, 4, 60]


@jax.jit
def _filled(obs, ends):
    def insert(replay, row):
        obs, ended = (x[None] for x in row)
        no, obs = jnp.zeros_like(ended), obs[..., None]
        return replay.insert(Rollout((obs,), obs, (), obs[..., 0], no, ended, (obs + 0.5,), ~no)), None

    replay, _ = jax.lax.scan(insert, Replay.empty(SPACES, 16), (obs, ends))
    rows = jnp.arange(16)
    return replay.stack(LAYOUT, rows, 2), replay.state_after(LAYOUT, rows, 2)


@given(st.lists(st.booleans(), min_size=24, max_size=24))
def test_replay_gives_the_stacks_that_were_acted_on(ends):
    obs, ends = np.arange(24, dtype=np.float32).reshape(12, 2), np.reshape(ends, (12, 2))
    ((stacks,), is_whole), (following,) = jax.tree.map(np.asarray, _filled(obs, ends))
    for slot in range(2):
        seen = []
        for step in range(12):
            seen = [*seen[1:], obs[step, slot]] if seen else [obs[step, slot]] * 3
            row = (2 * step + slot) % 16
            if step >= 4 and is_whole[row]:  # the ring has lost the first four
                assert stacks[row].ravel().tolist() == seen
                assert following[row].ravel().tolist() == [*seen[1:], seen[-1] + 0.5]
            assert is_whole[row] or step < 6
            seen = [] if ends[step, slot] else seen


class Echo(gym.Env):
    """Pays for the sign that was shown a step earlier. It shows that in every kind of part."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Dict(
        amount=gym.spaces.Box(-1, 1, (1,)),
        category=gym.spaces.Discrete(2, start=3),
        picture=gym.spaces.Box(0, 255, (8, 8), np.uint8),
    )

    def __init__(self, keys=("amount",)):
        self.observation_space = gym.spaces.Dict({key: Echo.observation_space[key] for key in keys})

    def show(self):
        self.signs.append(bit := int(self.np_random.integers(2)))
        shown = {
            "amount": np.float32([bit]),
            "category": 3 + bit,
            "picture": np.full((8, 8), 200 * bit, np.uint8),
        }
        return {key: shown[key] for key in self.observation_space}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signs = []
        return self.show(), {}

    def step(self, action):
        reward = float(action[0]) * (2 * self.signs[-2] - 1) if len(self.signs) > 1 else 0.0
        return self.show(), reward, False, len(self.signs) > 11, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        mt.PPO(frames=2, gamma=0.5, steps=6000, rollout_steps=32, lr=3e-3),
        mt.SAC(frames=2, gamma=0.5, steps=2000, hidden=(16, 16), warmup_steps=200, batch_size=32),
    ],
    ids=["ppo", "sac"],
)
def test_a_policy_learns_from_an_earlier_frame(config):
    assert mt.evaluate(mt.train(config, Echo).policy, Echo, 10).mean > 8  # of 10, and 0 without frames


@pytest.mark.learning
@pytest.mark.parametrize("name", ["a2c", "trpo", "tnpg", "ddpg", "d4pg", "td3"])
def test_the_other_algorithms_do_too(name):
    steps = 3000 if name in ("ddpg", "d4pg", "td3") else 30_000
    run = mt.train(mt.preset(name, frames=2, gamma=0.5, steps=steps), Echo)
    assert mt.evaluate(run.policy, Echo, 10).mean > 7


@pytest.mark.slow
def test_a_saved_and_an_exported_policy_keep_frames_beside_a_gru(tmp_path):
    config = mt.A2C(
        frames=3, network="gru", memory_size=4, hidden=(4,), num_envs=2, rollout_steps=8, steps=64
    )
    env = Echo(["amount", "category", "picture"])
    policy = mt.load(
        mt.train(config, Echo, env_kwargs={"keys": [*env.observation_space]}).save(tmp_path / "run")
    )
    model = onnxruntime.InferenceSession(mt.export(policy, tmp_path / "policy.onnx"))
    obs, _ = env.reset(seed=0)
    memory, exported_memory = None, np.zeros((1, policy.memory_size), np.float32)
    for _ in range(5):
        inputs = {f"obs.{key}": np.array([value]) for key, value in obs.items()}
        exported, exported_memory = model.run(None, inputs | {"memory": exported_memory})
        action, memory = policy.step(obs, memory)
        np.testing.assert_allclose(exported[0], action, atol=1e-5)
        np.testing.assert_allclose(exported_memory[0], memory, atol=1e-5)
        obs, *_ = env.step(action)


@pytest.mark.slow
def test_a_compiled_run_resumes_exactly_and_replays_single_frames(tmp_path):
    config = mt.TD3(frames=4, hidden=(8,), warmup_steps=32, batch_size=8, steps=160)
    whole = mt.train(config, "Pendulum-v1")
    mt.train(config, "Pendulum-v1", steps=80, out=tmp_path)
    for ours, theirs in zip(mt.resume(tmp_path, steps=160).policy.leaves, whole.policy.leaves, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    state = Checkpoint.load(tmp_path / "checkpoint.safetensors").state
    assert state["training.algorithm.replay.data.obs.0"].shape[1:] == (3,)
