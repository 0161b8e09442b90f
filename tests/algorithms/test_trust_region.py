import jax
import numpy as np
import pytest
from probes import UNIT, Counter, probe

import matinee as mt

SMALL = {"hidden": (16,), "num_envs": 8, "rollout_steps": 32, "steps": 20_000}


def actor_of(run):
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(run.policy.weights[0].actor)])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_every_accepted_step_keeps_the_kl_limit(env):
    metrics = mt.train(mt.TRPO(**SMALL, max_kl=0.2, damping=1e-3), env).metrics
    assert (metrics["step_fraction"] > 0).mean() > 0.9
    assert (metrics["step_fraction"] < 1).any(), "the limit was never put to the test"
    assert metrics["kl"].max() <= np.float32(0.2)


@pytest.mark.learning
def test_tnpg_spends_its_kl_budget():
    kl = mt.train(mt.TNPG(**SMALL, max_kl=0.001, damping=1e-3), "Pendulum-v1").metrics["kl"]
    assert np.median(kl) == pytest.approx(0.001, rel=0.1)


class Still(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, -abs(float(action[0])), *rest


@pytest.mark.slow
def test_a_rejected_step_leaves_the_policy_unchanged():
    # Noise only costs here, and so long a step towards none has an endless KL. There is no second trial.
    config = mt.TRPO(**SMALL, max_kl=1e6, backtrack_steps=1)
    first, later = (mt.train(config, lambda: Still(1, False, action_space=UNIT), steps=n) for n in (1, 512))
    assert not later.metrics["step_fraction"].any()
    assert np.array_equal(actor_of(first), actor_of(later))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [mt.TNPG, mt.TRPO])
def test_zero_advantages_leave_the_policy_unchanged(algorithm):
    first, later = (
        mt.train(algorithm(**SMALL), probe("compiled", 1, True), steps=steps) for steps in (1, 2000)
    )
    assert np.array_equal(actor_of(first), actor_of(later))
    assert not later.metrics["grad_norm"].any()
