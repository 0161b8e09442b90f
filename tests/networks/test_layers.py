import jax
import numpy as np
import pytest

from matinee.networks.layers import FEW_ROWS, Linear, uniform


@pytest.mark.parametrize("rows", [1, 2, FEW_ROWS, FEW_ROWS + 1])
def test_a_layer_and_its_gradient_are_right_for_few_rows_and_for_many(rows):
    rng = np.random.default_rng(0)
    layer, x = Linear(rng, 3, 20, uniform()), rng.normal(size=(rows, 3)).astype(np.float32)
    np.testing.assert_allclose(jax.jit(Linear.__call__)(layer, x), x @ layer.weight, atol=1e-6)
    gradient = jax.jit(jax.grad(lambda layer: layer(x).sum()))(layer)
    np.testing.assert_allclose(gradient.weight, x.T @ np.ones((rows, 20)), atol=1e-6)
