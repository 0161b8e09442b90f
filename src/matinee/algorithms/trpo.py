"""Trust region policy optimisation (Schulman et al. 2015): TNPG's step, checked by a line search."""

from jax import Array

from matinee.algorithms.tnpg import NaturalGradientLearner, Trial
from matinee.config.on_policy import TRPO
from matinee.ops.natural_gradient import line_search


class TRPOLearner(NaturalGradientLearner[TRPO], config=TRPO):
    def step_fraction(self, trial: Trial, max_kl: Array) -> Array:
        """The longest trial step that improves the surrogate within the KL limit, or 0 (appendix C)."""

        def acceptable(fraction: Array) -> Array:
            gain, kl = trial(fraction)
            return (gain > 0) & (kl <= max_kl)

        return line_search(acceptable, self.config.backtrack_ratio, self.config.backtrack_steps)
