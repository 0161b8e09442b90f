"""Natural-gradient steps on a flat vector of parameters (Schulman et al. 2015, appendix C)."""

from collections.abc import Callable
from typing import Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from matinee.ops.statistics import masked_mean

LinearMap = Callable[[Array], Array]  # a matrix, given by its product with a vector


class Distribution(Protocol):
    def kl(self, other: Self) -> Array: ...


def fisher_product(
    policy_of: Callable[[Array], Distribution], params: Array, valid: Array | None = None
) -> LinearMap:
    """v ↦ Fv, where F is the Hessian of the mean KL divergence from the policy at `params`.

    F = JᵀHJ, with J the Jacobian of the distribution's parameters and H the KL's Hessian in those. The
    network's forward pass is made once, for all products.
    """
    policy, pull_back = jax.vjp(policy_of, params)
    push_forward = jax.linear_transpose(pull_back, policy)
    _, curvature = jax.linearize(jax.grad(lambda other: masked_mean(policy.kl(other), valid)), policy)
    return lambda vector: pull_back(curvature(*push_forward((vector,))))[0]


def conjugate_gradient(product: LinearMap, target: Array, steps: int) -> Array:
    """An approximate x with Ax = target, for a positive semi-definite A given by its products."""

    def improve(_: int, carried: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, residual, direction = carried
        moved = product(direction)
        step_size = _ratio(residual @ residual, direction @ moved)
        next_residual = residual - step_size * moved
        # Once only rounding is left, further steps would magnify it.
        next_residual = jnp.where(next_residual @ next_residual > 1e-12 * (target @ target), next_residual, 0)
        beta = _ratio(next_residual @ next_residual, residual @ residual)
        return x + step_size * direction, next_residual, next_residual + beta * direction

    solution: Array = jax.lax.fori_loop(0, steps, improve, (jnp.zeros_like(target), target, target))[0]
    return solution


def natural_step(
    fisher: LinearMap, gradient: Array, max_kl: Array | float, damping: float, steps: int
) -> Array:
    """√(2δ / sᵀFs) · s with s = F⁻¹g: the best step whose KL, to second order, is δ. Zero if g is."""
    direction = conjugate_gradient(lambda vector: fisher(vector) + damping * vector, gradient, steps)
    # Conjugate gradient leaves its residual orthogonal to s, so sᵀFs = sᵀg with no further product.
    return jnp.sqrt(_ratio(2 * max_kl, direction @ gradient)) * direction


def line_search(acceptable: Callable[[Array], Array], ratio: float, trials: int) -> Array:
    """The first of 1, ratio, ratio², ... that is `acceptable`, or 0 if no trial is."""
    tried = jax.lax.while_loop(
        lambda n: (n < trials) & ~acceptable(ratio**n), lambda n: n + 1, jnp.float32(0)
    )
    return jnp.where(tried < trials, ratio**tried, 0)


def _ratio(numerator: Array | float, denominator: Array) -> Array:
    return jnp.where(denominator > 0, numerator / denominator, 0)
