"""Gymnasium's spaces as flat lists of arrays. This layer needs no JAX, so worker processes start quickly."""

from matinee.spaces.description import Spaces
from matinee.spaces.findings import Findings
from matinee.spaces.parts import Parts

__all__ = ["Findings", "Parts", "Spaces"]
