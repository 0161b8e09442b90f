"""Natural-gradient steps on a flat vector of parameters (Schulman et al. 2015, appendix C)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from matinee.ops.statistics import masked_mean

Product = Callable[[Array], Array]


def fisher_product(policy_of: Callable[[Array], Any], params: Array, valid: Array | None = None) -> Product:
    """v ↦ Fv, where F is the Hessian of the mean KL divergence from the policy at `params`.

    F = JᵀHJ, with J the Jacobian of the distribution's parameters and H the KL's Hessian in those. The
    network's forward pass is made once, for all products.
    """
    policy, pull_back = jax.vjp(policy_of, params)
    push_forward = jax.linear_transpose(pull_back, policy)
    _, curvature = jax.linearize(jax.grad(lambda other: masked_mean(policy.kl(other), valid)), policy)
    return lambda vector: pull_back(curvature(*push_forward((vector,))))[0]


def conjugate_gradient(product: Product, target: Array, steps: int) -> Array:
    """An approximate x with Ax = target, for a positive semi-definite A given by its products."""

    def improve(_: int, carried: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, residual, direction = carried
        moved = product(direction)
        length = _ratio(residual @ residual, direction @ moved)
        remaining = residual - length * moved
        # Once only rounding is left, further steps would magnify it.
        remaining = jnp.where(remaining @ remaining > 1e-12 * (target @ target), remaining, 0)
        turn = _ratio(remaining @ remaining, residual @ residual)
        return x + length * direction, remaining, remaining + turn * direction

    solution: Array = jax.lax.fori_loop(0, steps, improve, (jnp.zeros_like(target), target, target))[0]
    return solution


def natural_step(
    fisher: Product, gradient: Array, max_kl: Array | float, damping: float, steps: int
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
