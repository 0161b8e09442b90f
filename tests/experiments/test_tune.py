"""Tuning: search spaces, pruning, the check on fresh seeds, and going on later."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from killing import killed_in
from probes import Counter, same_weights

import matinee as mt
from matinee.cli.main import main
from matinee.config.catalog import ALGORITHMS
from matinee.envs.opening import open_env
from matinee.experiments.report.measures import final_return
from matinee.experiments.runners import Runner
from matinee.experiments.tune.search_spaces import Choice, Range, search_space
from matinee.experiments.tune.trials import Pruner, Trial, propose
from matinee.experiments.tune.tuning import Checked, Tuning
from matinee.storage.logs import read_logs

A2C = mt.A2C(hidden=(4,), num_envs=4, rollout_steps=8, steps=2000, lr=1e-6)
SMALL = {"only": ["lr", "lam"], "round_size": 4, "seeds": 2}

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def tune(**changes):
    return mt.tune(A2C, "CartPole-v1", **SMALL | changes)


def space_of(config, env="Pendulum-v1", **choices):
    with open_env(env) as source:
        return search_space(config.resolve(None), source.spaces, **choices)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_usual_space_is_valid_for_any_count_and_compiles_little(name):
    for count in (1, 7, 4096):
        start = mt.preset(name, "Pendulum-v1", num_envs=count).resolve(None)
        space = space_of(start)
        for settings in propose(space, start, [], 8, 0):
            assert start.replace(**settings).resolve(count) != start
        assert math.prod(len(each.values) for each in space.values() if isinstance(each, Choice)) <= 6


def test_a_space_can_be_narrowed_and_replaced():
    space = space_of(mt.PPO(epochs=3), search={"lr": "1e-3..2e-3", "hidden": "8x8,16"}, keep=["gamma"])
    assert (space["lr"], space["hidden"]) == (Range(1e-3, 2e-3), Choice(((8, 8), (16,))))
    assert space["epochs"] == Choice((4, 10, 3))
    assert {"lam", "initial_std"} <= space.keys()
    assert "gamma" not in space
    assert [*space_of(mt.PPO(), only=["lam"], search={"epochs": (2, 5)})] == ["lam", "epochs"]
    assert "initial_std" not in space_of(mt.PPO(), "CartPole-v1")


@pytest.mark.parametrize(
    ("name", "ends", "middle"),
    [("lr", (1e-4, 1e-2), 1e-3), ("gamma", (0.9, 0.999), 0.99), ("lam", (0, 1), 0.5), ("epochs", (2, 8), 5)],
)
def test_a_range_is_spread_on_the_scale_that_matters(name, ends, middle):
    span = space_of(mt.PPO(), search={name: ends})[name]
    assert [span.value(position) for position in (0, 0.5, 1)] == [ends[0], middle, ends[1]]
    assert [span.position(value) for value in (-1, middle, 100)] == pytest.approx([0, 0.5, 1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"search": {"learning_rate": [1]}}, "calls it 'lr'"),
        ({"search": {"lam": (0.5, 2)}}, "lam must be"),
        ({"search": {"lam": (0.9, 0.5)}}, "a number and a higher one"),
        ({"search": {"max_grad_norm": "1..none"}}, "a number and a higher one"),
        ({"search": {"lam": 0.5}}, "list of choices or a range"),
        ({"search": {"hidden": (64, 64)}}, "has no range"),
        ({"search": {"steps": [1, 2]}}, "one budget"),
        ({"keep": ["lr"]}, "both searched and kept"),
        ({"only": ["hidden"]}, "no usual values"),
        ({"only": []}, "left to search"),
        ({"trials": 10**5}, "trials must be"),
        ({"stop_at": 100}, "one budget"),
        ({"eval_every": 10**6}, "above the budget"),
    ],
)
def test_a_bad_search_is_refused_before_training(options, cause, tmp_path):
    with pytest.raises(mt.UsageError, match=cause):
        tune(out="t", **options)
    assert not list(tmp_path.iterdir())


def test_proposals_go_towards_good_scores_and_away_from_failures():
    space, history = {"lam": Range(0, 1)}, []
    for number, lam in enumerate(np.linspace(0, 1, 24)):
        ending = ("failed", None) if lam > 0.5 else ("finished", -abs(lam - 0.3))
        history.append(Trial(number, number, {"lam": lam}, *ending))
    proposed = [settings["lam"] for settings in propose(space, A2C, history, 8, 0)]
    assert np.median(np.abs(np.subtract(proposed, 0.3))) < 0.1


def test_a_search_improves_on_its_start_in_silence_and_without_files(capfd, tmp_path):
    tuning = tune(trials=12, seeds=5, steps=10_000)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    assert (tuning.trials[0].settings, tuning.start.config.lr) == ({}, 1e-6)
    assert tuning.better
    assert tuning.winner.interval[0] > tuning.start.interval[1]
    assert not {trial.seed for trial in tuning.trials} & tuning.winner.scores.keys()
    best = tuning.winner.trial
    assert best.score == max(trial.score for trial in tuning.trials if trial.status == "finished")
    assert best.score == final_return(mt.train(tuning.config, "CartPole-v1", seed=best.seed).log)


def test_trials_below_the_median_of_earlier_rounds_are_pruned():
    pruned, whole = tune(trials=8).trials, tune(trials=8, prune=False).trials
    assert {trial.status for trial in whole + pruned[:4]} == {"finished"}
    medians = np.median([trial.rungs for trial in whole[:4]], axis=0)
    expected = ["pruned" if (trial.rungs < medians).any() else "finished" for trial in whole[4:]]
    assert [trial.status for trial in pruned[4:]] == expected
    assert "pruned" in expected
    run = mt.train(A2C, "CartPole-v1", callback=Pruner((math.inf, 0), False), eval_every=32, eval_episodes=1)
    assert run.steps == 512  # the first rollout to end after a quarter


def test_with_eval_every_the_evaluations_are_scored():
    tuning = tune(trials=1, seeds=1, eval_every=1000, eval_episodes=2)
    assert tuning.start.iqm == tuning.start.runs[0].evaluations["mean"][-1]
    assert "no reason to change" in str(tuning)


def test_a_diverged_trial_or_start_is_bad_and_stops_nothing():
    wild = A2C.replace(value_coef=3e38)
    options = {"only": [], "search": {"value_coef": [0.5, 3e38]}, "seeds": 4}
    tuning = mt.tune(wild, "CartPole-v1", trials=8, **options)
    for trial in tuning.trials:
        assert (trial.status == "finished") == (trial.settings == {"value_coef": 0.5})
    assert tuning.better
    assert "4 of 4 runs failed" in str(tuning)
    with pytest.raises(mt.RunError, match="Every trial failed"):
        mt.tune(wild, "CartPole-v1", trials=2, only=["lam"])


def test_a_round_that_cannot_be_scored_uses_up_no_trials():
    with pytest.raises(mt.RunError, match="No episode ended"):
        mt.tune(A2C.replace(steps=32), "CartPole-v1", out="t", **SMALL)
    assert not Path("t/tune.json").exists()


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        ([11, 12, 13, 14, 15], "is better than the start"),
        ([1.5, 2.5, 3.5, 4.5, 100], "not shown to be better: these seeds"),
        ([11, 12, 13, -math.inf, -math.inf], "not shown to be better: these seeds"),
        ([11, 12, 13], "at least 4 fresh seeds"),
        ([-1, -2, -3, -4, -5], "worse than the start"),
    ],
)
def test_the_verdict_says_no_more_than_the_seeds_show(scores, said):
    start, winner = (
        Checked(Trial(number, 0, {}, "finished", 0), A2C.replace(lam=number), dict(enumerate(each)), [])
        for number, each in enumerate([range(1, len(scores) + 1), scores])
    )
    tuning = Tuning({}, [], start, winner, None)
    assert said in tuning.verdict
    assert tuning.better == said.startswith("is better")


def test_a_search_goes_on_as_if_it_had_never_stopped(monkeypatch):
    options = {"search": {"max_grad_norm": [0.5, None]}, "out": "t"}
    tune(trials=6, **options)
    trained, run = [], Runner.run
    monkeypatch.setattr(
        Runner, "run", lambda self, tasks, show: trained.extend(tasks) or run(self, tasks, show)
    )
    later = tune(trials=10, **options)
    assert [job.seed for job in trained if job.seed < 10] == [6, 7, 8, 9]
    trained.clear()
    assert tune(trials=2, **options).trials == later.trials
    assert not trained
    whole = tune(trials=10, **options | {"out": None})
    assert (later.trials, later.winner.scores) == (whole.trials, whole.winner.scores)
    assert not [*Path("t").rglob("checkpoint*")]
    assert {log.seed for log in read_logs(["t"])} == whole.winner.scores.keys()


def test_another_request_or_a_damaged_record_is_refused():
    tune(trials=1, out="t")
    record = Path("t/tune.json").read_bytes()
    for change, cause in [
        ({"steps": 3000}, "steps was 2000, and is now 3000"),
        ({"search": {"lr": (1e-3, 1e-2)}}, "search of lr was 0.0001..0.01"),
        ({"only": ["lr"]}, "search of lam"),
        ({"env_kwargs": {"max_episode_steps": 9}}, "the environment was"),
    ]:
        with pytest.raises(mt.UsageError, match=cause):
            tune(out="t", **change)
    assert Path("t/tune.json").read_bytes() == record
    Path("t/tune.json").write_bytes(record[:50])
    with pytest.raises(mt.UsageError, match="is damaged"):
        tune(out="t")


def test_the_winners_file_trains_the_same_run_again(capsys):
    mt.train(A2C.replace(lr=0.5), "CartPole-v1", steps=5000, out="start")
    words = "a2c CartPole-v1 --config start --lr 1e-6 --only lr --search lam=0.8,0.9 --trials 4 --seeds 1"
    assert main(["tune", *words.split(), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["start"]["settings"]["lr"] == 1e-6
    assert result["winner"]["settings"]["lr"] >= 1e-4
    assert main(["train", "a2c", "CartPole-v1", "--config", result["config"], "--out", "again"]) == 0
    (again,) = read_logs(["again"])
    (checked,) = (log for log in read_logs([result["out"]]) if log.settings == again.settings)
    assert same_weights(mt.load("again"), mt.load(checked.path))
    assert [final_return(again)] == result["winner"]["scores"]


@pytest.mark.learning
def test_processes_give_the_same_search_of_a_python_environment():
    options = {"trials": 8, "seeds": 1, "steps": 1000, "backend": "gymnasium"}
    here, apart = (tune(parallel=count, **options).trials for count in (1, 2))
    assert here == apart
    assert "pruned" in {trial.status for trial in apart}


@pytest.mark.slow
def test_a_broken_environment_uses_up_no_trials():
    class Fragile(Counter):
        def step(self, action):
            if Path("t/tune.json").exists() and not Path("mended").exists():
                raise ConnectionError("no licence")
            return super().step(action)

    options = SMALL | {"steps": 100, "trials": 8, "out": "t", "parallel": 1}
    with pytest.raises(mt.EnvError, match="no licence"):
        mt.tune(A2C, Fragile, **options)
    Path("mended").touch()
    assert "failed" not in {trial.status for trial in mt.tune(A2C, Fragile, **options).trials}


@pytest.mark.slow
def test_a_killed_search_finishes_with_the_same_results():
    words = (
        "tune a2c CartPole-v1 --hidden 4 --only lr --steps 20k --trials 6 --round-size 3 --seeds 1".split()
    )
    killed_in(".running/*/seed-3", *words, "--out", "t")
    assert len(json.loads(Path("t/tune.json").read_text())["trials"]) == 3
    assert main([*words, "--out", "t"]) == main([*words, "--out", "whole"]) == 0
    for name in ("tune.json", "winner.toml"):
        assert Path("t", name).read_text() == Path("whole", name).read_text()
