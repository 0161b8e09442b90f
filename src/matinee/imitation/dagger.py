"""Cloning a teacher that can be asked: DAgger (Ross, Gordon and Bagnell 2011).

A clone's small errors lead it to states that the teacher never showed it. So the clone plays in turn, the
teacher labels what it meets, and it learns from everything so far.
"""

import threading

from matinee.config.base import Config
from matinee.imitation.cloning import clone
from matinee.imitation.demonstrations import Demonstrations, joined
from matinee.imitation.recording import Recorder, Recording
from matinee.networks.agent import Networks
from matinee.policy.policy import Policy

TEACHERS_SHARE = 0.4  # of the steps, after which the clone plays the rest in so many rounds:
ROUNDS = 3


def dagger(
    networks: Networks,
    config: Config,
    recorder: Recorder,
    shown: Recording,
    steps: int,
    stopping: threading.Event,
) -> tuple[Policy, Demonstrations]:
    """The clone, and all the steps: those `shown`, and so many more."""
    data = shown.steps
    student = clone(networks, config, recorder.spaces, data, recorder.rng, stopping)
    for _ in range(ROUNDS if steps >= ROUNDS else 0):
        data = joined([data, recorder.record(steps // ROUNDS, student=student).steps])
        student = clone(student.weights[0], config, recorder.spaces, data, recorder.rng, stopping)
    return Policy(*student.weights, shown.masked), data
