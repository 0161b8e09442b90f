"""What the tests of the JAX suites share."""

import jax
import numpy as np

import matinee as mt
from matinee.envs import compiled
from matinee.envs.opening import open_env

KEY = jax.random.key(7, impl="threefry2x32")
RAW_KEY = jax.random.key_data(KEY)
TINY = mt.PPO(num_envs=4, rollout_steps=16, epochs=1, hidden=(8,))


def episode(env, act, **options):
    """The adapter's first observation, and each step's action and result until the episode ends."""
    with open_env(env, **options) as source:
        adapter, steps = source.first, []
    advance = jax.jit(lambda slots, action: compiled.advance(adapter, slots, action[None], KEY[None]))
    slots = jax.jit(lambda: compiled.start(adapter, KEY[None]))()
    first = obs = jax.tree.map(lambda x: np.asarray(x[0]), adapter.observe(slots.state))
    while not steps or not (steps[-1][1].terminated or steps[-1][1].truncated):
        slots, result = advance(slots, action := np.asarray(act(obs)))
        steps.append((action, jax.tree.map(lambda x: np.asarray(x[0]), result)))
        obs = steps[-1][1].next_obs
    return first, steps


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), ours, theirs)


def assert_resumes_exactly(env, folder, **options):
    """Also evaluates and exports the policy, and gives the run."""
    whole = mt.train(TINY, env, steps=192, **options)
    mt.train(TINY, env, steps=64, out=folder, **options)
    resumed = mt.resume(folder, steps=192)
    for ours, theirs in zip(resumed.policy.leaves, whole.policy.leaves, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert len(mt.evaluate(resumed.policy, env, 2, env_kwargs=options.get("env_kwargs")).returns) == 2
    assert mt.export(resumed.policy, folder / "policy.onnx").exists()
    return resumed
