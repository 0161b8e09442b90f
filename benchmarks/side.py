"""What the script of each library shares. It gets one job as JSON, and prints one result as JSON."""

import json
import sys
import time
from pathlib import Path

import gymnasium
from judge import Judge, mean_return
from memory import peak_megabytes

JOB = json.loads(sys.argv[1])

sys.path.append(str(Path(__file__).parent.parent / "tests"))
gymnasium.register("Catch-v0", "toy_tasks:Catch", kwargs={"scale": 10})


def time_rate(first_steps, train, inspect, least_seconds=2):
    """`train()` returns its steps, and is repeated for `least_seconds`.

    `inspect()` returns the updates of one such run, and how its policy acts, with noise.
    """
    first_steps()
    result = {"start": time.time() - JOB["launched"]}
    if not JOB.get("start_only"):
        started, runs = time.perf_counter(), []
        while not runs or time.perf_counter() - started < least_seconds:
            runs.append(train())
        result |= {"rate": sum(runs) / (time.perf_counter() - started), "steps": runs[-1]}
    result["megabytes"] = peak_megabytes()
    if "rate" in result:
        result["updates"], act = inspect()
        result["return"] = mean_return(JOB["env"], act)
    print(json.dumps(result))


def time_race(train):
    """`train(judge)` trains until the judge stops it."""
    judge = Judge(*(JOB[name] for name in ("env", "score", "hopeless", "growth", "launched", "limit")))
    train(judge)
    print(json.dumps(judge.result))
