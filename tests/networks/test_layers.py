import jax
import jax.numpy as jnp
import numpy as np
import pytest

from matinee.networks.layers import ACTIVATIONS, FEW_ROWS, Architecture, Linear, make_torso, uniform


@pytest.mark.parametrize("rows", [1, 2, FEW_ROWS, FEW_ROWS + 1])
def test_a_layer_and_its_gradient_are_right_for_few_rows_and_for_many(rows):
    rng = np.random.default_rng(0)
    layer, x = Linear(rng, 3, 20, uniform()), rng.normal(size=(rows, 3)).astype(np.float32)
    np.testing.assert_allclose(jax.jit(Linear.__call__)(layer, x), x @ layer.weight, atol=1e-6)
    gradient = jax.jit(jax.grad(lambda layer: layer(x).sum()))(layer)
    np.testing.assert_allclose(gradient.weight, x.T @ np.ones((rows, 20)), atol=1e-6)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_torso_learns_from_features_of_zero(activation):
    architecture = Architecture("deterministic", (16, 16), activation)
    torso, _ = make_torso(np.random.default_rng(0), 3, architecture, uniform())
    gradient = jax.grad(lambda torso: torso(jnp.zeros((1, 3))).sum())(torso)
    assert all(layer.bias.any() for layer in gradient.layers)
