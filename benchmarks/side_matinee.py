"""One timing of Matinee."""

import functools
import tempfile

from side import JOB, time_race, time_rate

import matinee as mt


def rate():
    config = getattr(mt, JOB["algorithm"].upper())(**JOB["settings"])
    # The whole call is timed: making environments and networks, normalising, logging and checks.
    train = functools.partial(mt.train, config, JOB["env"], seed=JOB["seed"], backend=JOB["backend"])

    latest = None

    def whole_run():
        nonlocal latest
        latest = None  # or two runs would count towards the peak of memory
        latest = train(steps=JOB["steps"])
        return latest.steps

    def updates():
        """The count that each of the optimisers keeps in the checkpoint."""
        from safetensors.numpy import load_file

        with tempfile.TemporaryDirectory() as folder:
            state = load_file(latest.save(folder) / "checkpoint.safetensors")
        counts = {name: int(count) for name, count in state.items() if name.endswith("moments.count")}
        assert len(set(counts.values())) == 1, f"The optimisers' counts must be equal: {counts}"
        return max(counts.values())

    time_rate(
        lambda: train(steps=JOB["first_steps"]), whole_run, updates, lambda obs: latest.policy.sample(obs)
    )


def race(judge):
    def callback(run):
        if JOB.get("first_updates"):
            return bool(run.steps > getattr(run.config, "warmup_steps", 0) + 2 * run.config.rollout_size)
        return bool(judge(run.policy, run.steps))

    mt.train(JOB["algorithm"], JOB["env"], seed=JOB["seed"], callback=callback)


if "score" in JOB:
    time_race(race)
else:
    rate()
