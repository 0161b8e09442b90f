"""Unlike things are never compared: environments are known by their content, and scores are never stale."""

import csv
import shutil
import subprocess
import sys
import types
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from probes import Counter
from simulators import Drill, Fortran, Gauge

import matinee as mt
from matinee.envs.identity import env_content
from matinee.experiments.tune.trials import score

TINY = mt.A2C(hidden=(), num_envs=2, rollout_steps=25, steps=100)
TESTS = Path(__file__).parents[1]
FORMAT_1 = TESTS / "format_1"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def content(env, **kwargs):
    return env_content(env, kwargs)


class Ledger(Drill):
    """Pays the sum of a series, whatever the action."""

    length, copies_made = 1, 0

    def __init__(self, series):
        Ledger.copies_made += 1
        self.series, self.history = series, []

    def pose(self):
        self.history.append(self.time)
        return np.zeros(1)

    def mark(self, action):
        return np.sum(self.series)


class Frame:
    """As much of a data frame as is used."""

    index, columns = range(3), ("price",)

    def __init__(self, last):
        self.last = last

    def items(self):
        return [("price", np.array([1, 2, self.last]))]

    def to_numpy(self):
        raise AssertionError("that would turn mixed columns into objects")


class Tank(Counter):
    """Its state and a setter have the names of its arguments."""

    def __init__(self, settings, size=1):
        super().__init__()
        self.settings = settings
        self.resize(size)

    def resize(self, size):
        self.size = size

    def reset(self, **options):
        self.level = self.settings.level
        return super().reset(**options)


def series(middle):
    return np.where(np.arange(5000) == 2100, middle, 0)


@pytest.mark.parametrize(
    "variant",
    [
        lambda x: partial(Ledger, series(x)),
        lambda x: (lambda data: lambda: Ledger(data))(series(x)),
        lambda x: lambda data=[{"deep": series(x)}]: Ledger(data),  # noqa: B008
        lambda x: partial(Ledger, Frame(x)),
        lambda x: Ledger(series(x)),
        lambda x: eval(f"lambda: Ledger({x})"),
        lambda x: type("Ledger", (Ledger,), {"length": x}),
        lambda x: gym.make("Pendulum-v1", g=x),
        lambda x: partial(Tank, types.SimpleNamespace(level=x)),
        lambda x: (lambda level: lambda: Tank(level))(x),
        lambda x: Tank(types.SimpleNamespace(level=1), size=x),
        lambda x: Tank(Frame(x)),
        lambda x: (env := gym.make("CartPole-v1"), setattr(env.unwrapped, "length", x))[0],
        lambda x: partial(Ledger, np.random.default_rng(x)),
        lambda x: gym.make("CartPole-v1", max_episode_steps=x),
        lambda x: gym.wrappers.TransformReward(Gauge(), lambda reward: x * reward),
        lambda x: gym.vector.SyncVectorEnv([partial(Gauge, x)]),
    ],
)
def test_content_tells_every_difference_and_no_other(variant):
    assert content(variant(1)) == content(variant(1)) != content(variant(2))


def test_content_follows_a_data_file_and_a_siblings_code_but_no_comment():
    def now():
        code = "from matinee.envs.identity import *; print(env_content('plant.py:Plant', {}))"
        return subprocess.check_output([sys.executable, "-B", "-c", code])

    Path("plant.py").write_text("import physics\ndef Plant(data): return physics.drag({'a', 'b', 'c'})")
    Path("physics.py").write_text("DRAG = 1\ndef drag(x): return DRAG")
    Path("prices.csv").write_text("1\n")
    first = now()
    Path("physics.py").write_text("# Physics\n\nDRAG = 1\ndef drag(x):\n  'Of air.'\n  return DRAG")
    assert now() == first
    Path("physics.py").write_text("DRAG = 20\ndef drag(x): return DRAG")
    assert now() != first
    before = content(Ledger, series="prices.csv")
    Path("prices.csv").write_text("2\n")
    assert content(Ledger, series="prices.csv") != before


def test_running_an_environment_leaves_its_content_alone():
    envs = [
        partial(Ledger, series(1)),
        Ledger(series(1)),
        Fortran,
        Gauge(),
        gym.make("Pendulum-v1"),
        "CartPole-v1",
    ]
    before = [*map(content, envs)]
    for env in envs:
        mt.evaluate(lambda obs: np.zeros(1, np.float32) if obs.size == 3 else 0, env, episodes=1)
    assert [*map(content, envs)] == before
    assert content(Gauge, span=np.int64(3)) == content(f"{TESTS}/simulators.py:Gauge", span=3)


def test_a_patch_of_an_installed_environment_changes_its_content(monkeypatch):
    before = content("CartPole-v1")
    monkeypatch.setattr("gymnasium.envs.classic_control.cartpole.CartPoleEnv.step", lambda self, action: None)
    assert content("CartPole-v1") != before


@pytest.mark.slow
def test_a_sweep_refuses_a_run_that_went_on_in_another_environment():
    sweep = partial(mt.sweep, TINY, Counter, seeds=1, out="s")
    with warnings.catch_warnings(action="ignore"):
        mt.resume(sweep().runs[0].out, env=Counter, env_kwargs={"length": 7}, steps=200)
    with pytest.raises(mt.UsageError, match="resumed on another environment"):
        sweep()


@pytest.mark.learning
def test_a_sweep_never_returns_another_data_sets_runs():
    def swept(middle):
        return mt.sweep(TINY, Ledger, env_kwargs={"series": series(middle)}, seeds=1, out="s").runs[0]

    first, second, again = swept(1), swept(2), swept(1)
    assert (first.recent_return, second.recent_return) == (1, 2)
    assert (again.out, again.seconds) == (first.out, first.seconds)
    assert len(mt.report("s").verdicts) == 2


@pytest.mark.slow
def test_a_report_never_pools_or_ranks_different_environments():
    small, large = (lambda: Counter(1)), (lambda: Counter(9))
    runs = [mt.train(TINY, env, seed=seed) for env in (small, large) for seed in (0, 1)]
    runs.append(mt.train(TINY, Counter, env_kwargs={"length": np.int64(5)}, out="a"))
    report = mt.report(runs[:4], "a")
    assert sorted((row["iqm"], row["runs"]) for row in report.settings) == [(1, 2), (5, 1), (9, 2)]
    assert not report.pairs
    assert "length = 5" in Path("a/config.toml").read_text()


def test_resume_and_tune_notice_other_data():
    pytest.importorskip("optuna")
    mt.train(TINY, Ledger, env_kwargs={"series": series(1)}, out="a")
    with pytest.warns(UserWarning, match="other code or data|start afresh") as said:
        mt.resume("a", env=Ledger, env_kwargs={"series": series(2)}, steps=200)
    assert len(said) == 2
    search = partial(mt.tune, TINY, Ledger, trials=1, seeds=1, only=["lr"], out="t", parallel=1)
    search(env_kwargs={"series": series(1)})
    with pytest.raises(mt.UsageError, match="another search: the environment"):
        search(env_kwargs={"series": series(2)})


def test_a_run_that_was_extended_is_no_failure_of_its_sweep():
    sweep = partial(mt.sweep, TINY, "CartPole-v1", seeds=2, out="s")
    mt.resume(sweep().runs[0].out, steps=200)
    with pytest.warns(UserWarning, match="was resumed with other settings or steps"):
        study = sweep()
    assert not study.failures
    assert [run.steps for run in study.runs] == [200, 100]
    assert [row["setting"] for row in mt.report(study).runs] == [
        row["setting"] for row in mt.report("s").runs
    ]


@pytest.mark.slow
def test_a_sweep_of_format_1_is_found_and_extended():
    shutil.copytree(FORMAT_1 / "sweep", "s")
    config = mt.PPO(hidden=(), num_envs=2, rollout_steps=25, steps=100, epochs=1)
    for env, kwargs in (("CartPole-v1", {}), (Counter, {"length": 4})):
        with warnings.catch_warnings(action="error"):
            old, new = mt.sweep(config, env, env_kwargs=kwargs, seeds=2, out="s", parallel=1).runs
        assert old.env.content is None
        assert old.out.parent == new.out.parent
    assert [row["runs"] for row in mt.report("s").settings] == [2, 2]
    shutil.copytree(FORMAT_1 / "sweep", "other")
    doubled = type(
        "Counter",
        (Counter,),
        {"step": lambda self, a: (lambda o, r, *x: (o, 2 * r, *x))(*Counter.step(self, a))},
    )
    (run,) = mt.sweep(config, doubled, env_kwargs={"length": 4}, seeds=1, out="other").runs
    assert run.recent_return == 8


class Steadying(Counter):
    """Its first five episodes last 3 steps, and then one lasts `then`."""

    def __init__(self, then):
        super().__init__()
        self.then, self.episodes = then, 0

    def reset(self, **options):
        self.episodes += 1
        self.length = 3 if self.episodes <= 5 else self.then
        return super().reset(**options)


def test_a_policy_whose_episodes_stop_ending_gets_the_best_score():
    steady, shaky = (
        mt.train(TINY, partial(Steadying, then), steps=400, out=str(then)) for then in (10**6, 20)
    )
    assert steady.recent_return == score(steady, evaluated=False) == 200 - 15
    assert mt.report(str(10**6)).runs[0]["final_return"] == 185
    assert mt.report("20").runs[0]["final_return"] == score(shaky, evaluated=False) == 20
    assert np.isnan(score(steady, False, until=200)), "so no trial is pruned for it"
    assert score(shaky, False, until=200) == 20


def rewritten(rows, **dialect):
    with Path("a/episodes.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows(rows)


SAVED_AGAIN = {
    "sorted": lambda head, rows: rewritten([head, *sorted(rows, key=lambda row: -float(row[1]))]),
    "capitals": lambda head, rows: rewritten([[name.title() for name in head], *rows]),
    "quoted": lambda head, rows: rewritten([head, *rows], quoting=csv.QUOTE_ALL),
    "semicolons": lambda head, rows: rewritten(
        [head, *([x.replace(".", ",") for x in row] for row in rows)], delimiter=";"
    ),
    "empty rows": lambda head, rows: rewritten([head, [""] * 4, *rows, []]),
    "cut short": lambda head, rows: rewritten([head, *rows[:-3]]),
    "rounded": lambda head, rows: rewritten(
        [head, *([row[0], round(float(row[1]), -2), *row[2:]] for row in rows)]
    ),
    "a column deleted": lambda head, rows: rewritten([row[:1] + row[2:] for row in (head, *rows)]),
}
LOSSY = {
    "cut short": "episodes, but the run had",
    "rounded": "rounded or changed",
    "a column deleted": "'return'",
}


@pytest.mark.parametrize("change", SAVED_AGAIN)
def test_a_log_that_a_spreadsheet_saved_gives_the_same_report_or_names_the_cause(change):
    mt.train(TINY, "CartPole-v1", steps=1000, out="a")
    expected = mt.report("a").runs
    head, *rows = csv.reader(Path("a/episodes.csv").read_text().splitlines())
    SAVED_AGAIN[change](head, rows)
    assert mt.report("a").runs == expected
    Path("a/checkpoint.safetensors").unlink()
    if change in LOSSY:
        with pytest.raises(mt.UsageError, match=LOSSY[change]):
            mt.report("a")
    else:
        assert mt.report("a").runs == expected
