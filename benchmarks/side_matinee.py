"""One timing of Matinee."""

import functools
import tempfile

from side import JOB, time_race, time_rate

import matinee as mt


def rate():
    config = getattr(mt, JOB["algorithm"].upper())(**JOB["settings"])
    # The whole call is timed: making environments and networks, normalising, logging and checks.
    train = functools.partial(mt.train, config, JOB["env"], seed=JOB["seed"], backend=JOB["backend"])

    def inspect():
        """The same run once more, for the count that Adam keeps in its checkpoint."""
        from safetensors.numpy import load_file

        with tempfile.TemporaryDirectory() as folder:
            run = train(steps=JOB["steps"], out=folder)
            state = load_file(run.out / "checkpoint.safetensors")
        (updates,) = {int(count) for name, count in state.items() if name.endswith("moments.count")}
        return updates, run.policy.sample

    time_rate(lambda: train(steps=JOB["first_steps"]), lambda: train(steps=JOB["steps"]).steps, inspect)


def race(judge):
    def callback(run):
        return bool(JOB.get("first_updates") or judge(run.policy, run.steps))

    mt.train(JOB["algorithm"], JOB["env"], seed=JOB["seed"], callback=callback)


if "score" in JOB:
    time_race(race)
else:
    rate()
