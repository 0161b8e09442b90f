"""`critic_only` and `critic_hidden`."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from probes import UNIT, job_for

import matinee as mt
from matinee.config.catalog import ALGORITHMS
from matinee.networks.normalizers import Normalizers

SPACE = gym.spaces.Dict({"a_secret": UNIT, "seen": UNIT})


class Lottery(gym.Env):
    """One step, which pays the secret, and 1 more for acting like what is seen."""

    action_space = UNIT

    def __init__(self, tells=True):
        self.observation_space = SPACE if tells else gym.spaces.Dict({"seen": UNIT})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = dict(zip(SPACE, np.float32(self.np_random.choice([-1, 1], (2, 1))), strict=True))
        return {key: self.state[key] for key in self.observation_space}, {}

    def step(self, action):
        reward = float((self.state["a_secret"] + action * self.state["seen"])[0])
        return {key: self.state[key] for key in self.observation_space}, reward, True, False, {}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_only_the_critic_reads_its_keys_and_has_its_widths(name):
    job = job_for(ALGORITHMS[name](hidden=(5,), critic_hidden=(7, 6), critic_only=("a_secret",)), SPACE, UNIT)
    networks, normalizers = job.untrained()[0], Normalizers.empty(job.program.spaces, False, False)

    @jax.jit
    def outputs(secret):
        policy, value, _ = networks(normalizers.features((secret, np.ones(1, np.float32))))
        return policy.mode(), value

    (action, value), (other_action, other_value) = (outputs(np.float32([secret])) for secret in (-1, 1))
    assert action == other_action
    assert value != other_value
    critic = networks.critics[0] if hasattr(networks, "critics") else networks.critic
    widths = [[layer.bias.size for layer in side.torso.layers] for side in (networks.actor, critic)]
    assert widths == [[5], [7, 6]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [mt.PPO(rollout_steps=32, lr=0.01), mt.SAC(batch_size=32, warmup_steps=100, actor_lr=0.01)],
    ids=["ppo", "sac"],
)
def test_the_critic_learns_the_secret_and_the_policy_goes_without(config, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    config = config.replace(hidden=(16,), critic_only=("a_secret",), steps=3000)
    mt.train(config, Lottery, out=tmp_path, eval_env=lambda: Lottery(tells=False), eval_every=3000)
    policy = mt.load(tmp_path)
    good, bad = (policy.value({"a_secret": [secret], "seen": [1]}) for secret in (1, -1))
    assert good - bad == pytest.approx(2, abs=0.3)
    assert policy({"seen": [-1]}) == policy({"a_secret": [1], "seen": [-1]}) < -0.5
    with_it, without = (
        mt.evaluate(policy, Lottery, 20, env_kwargs={"tells": tells}) for tells in (True, False)
    )
    np.testing.assert_array_equal(with_it.returns, without.returns)
    model = onnxruntime.InferenceSession(mt.export(policy, tmp_path / "policy.onnx"))
    (action,) = model.run(None, {"obs.seen": np.float32([[-1]])})
    np.testing.assert_allclose(action[0], policy({"seen": [-1]}), atol=1e-5)


@pytest.mark.parametrize(
    ("env", "keys", "cause"),
    [
        (Lottery, ("secret",), "Did you mean"),
        (Lottery, ("a_secret", "seen"), "leaves the actor nothing"),
        ("Pendulum-v1", ("a_secret",), "Dict observation"),
    ],
)
def test_keys_that_cannot_be_kept_from_the_actor_are_refused(env, keys, cause):
    with pytest.raises(mt.UsageError, match=cause):
        mt.train(mt.PPO(critic_only=keys), env)
