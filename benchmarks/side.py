"""What the script of each library shares. It gets one job as JSON, and prints its results as JSON."""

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


def time_rate(first_steps, train, updates, act, least_seconds=2, prepare=lambda: None):
    """Print the time of the start, and then that of a turn for each line of standard input.

    `train()` returns its steps, and is repeated for `least_seconds`. `updates()` counts those of its last
    call. `act(obs)` is the policy, which is judged after the first turn. `prepare()` is not timed.
    """
    first_steps()
    start = {"start": time.time() - JOB["launched"], "megabytes": peak_megabytes()}
    if JOB.get("start_only"):
        print(json.dumps(start))
        return
    prepare()
    print(json.dumps(start), flush=True)
    for turn, _ in enumerate(sys.stdin):
        started, runs = time.perf_counter(), []
        while not runs or time.perf_counter() - started < least_seconds:
            runs.append(train())
        result = {"rate": sum(runs) / (time.perf_counter() - started), "steps": runs[-1]}
        if turn == 0:
            result["megabytes"] = peak_megabytes()
            if JOB["env"] in gymnasium.registry and JOB["backend"] != "atari":  # which the judge can play
                result["return"] = mean_return(JOB["env"], act)
        print(json.dumps(result | {"updates": updates()}), flush=True)


def time_race(train):
    """`train(judge)` trains until the judge stops it."""
    judge = Judge(*(JOB[name] for name in ("env", "score", "hopeless", "growth", "launched", "limit")))
    train(judge)
    print(json.dumps(judge.result))
