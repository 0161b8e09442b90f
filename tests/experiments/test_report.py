import csv
import dataclasses
import io
import json
import math
from html.parser import HTMLParser

import numpy as np
import pytest
from rich.console import Console

import matinee as mt
from matinee.cli.main import main
from matinee.experiments.report.figures import draw_band
from matinee.experiments.report.groups import group_logs
from matinee.experiments.report.measures import arrival, bin_curves, final_return, worst_fall
from matinee.storage.episodes import Episodes
from matinee.storage.logs import RunLog
from matinee.storage.plots import new_figure

BUDGET = 1000


def log(returns=1.0, seed=0, config=None, episodes=100, **fields):
    """A run whose episodes end every 10 steps, at 100 steps a second after a minute of compiling."""
    returns = np.full(episodes, returns, float) if np.isscalar(returns) else np.array(returns, float)
    steps = 10 * np.arange(1, len(returns) + 1)
    chunks = np.append(0, steps[9::10])
    config = (config or mt.A2C(steps=BUDGET)).resolve(None)
    made = RunLog(
        algorithm=config.name,
        env="Plant",
        env_kwargs={},
        env_content=None,
        settings=vars(config),
        seed=seed,
        status="finished",
        failure=None,
        episodes=Episodes(steps, returns, np.full_like(steps, 10), np.zeros_like(steps)),
        timing={"step": chunks, "seconds": 60 + chunks / 100},
        reward_threshold=None,
        path=None,
    )
    return dataclasses.replace(made, **fields)


def setting(lam, finals, **fields):
    """A run for each final return. None stands for a run that failed."""
    config, failed = mt.A2C(steps=BUDGET, lam=lam), {"status": "failed", "failure": "It diverged."}
    return [
        log(0, seed, config, episodes=30, **failed) if final is None else log(final, seed, config, **fields)
        for seed, final in enumerate(finals)
    ]


def labels(*configs):
    return [group.label for group in group_logs(log(config=config) for config in configs)]


def said(*sources):
    return " ".join(mt.report(*sources).verdicts["Plant"])


def test_labels_hold_only_what_differs():
    assert labels(mt.A2C()) == ["A2C"]
    assert labels(mt.A2C(lam=0), mt.A2C(lam=1, hidden=(8, 8))) == ["hidden=64x64 lam=0", "hidden=8x8 lam=1"]
    assert labels(mt.PPO(lr=0.1), mt.SAC()) == ["PPO", "SAC"]
    assert labels(mt.PPO(lam=0), mt.SAC(), mt.PPO(lam=1)) == ["PPO lam=0", "PPO lam=1", "SAC"]
    assert labels(mt.A2C(lr=1 / 3), mt.A2C(lr=0.5)) == ["lr=0.3333", "lr=0.5"]
    assert labels(mt.A2C(lr=0.100001), mt.A2C(lr=0.1)) == ["lr=0.100001", "lr=0.1"]


def test_labels_hide_fields_that_follow_from_others():
    assert labels(*(mt.A2C(steps=steps, schedule_steps=steps) for steps in (5, 9))) == ["steps=5", "steps=9"]
    assert labels(mt.A2C(num_envs=4), mt.A2C(num_envs=8)) == ["num_envs=4", "num_envs=8"]
    assert labels(mt.PPO(rollout_steps=2), mt.PPO(rollout_steps=4)) == ["rollout_steps=2", "rollout_steps=4"]
    assert labels(mt.A2C(schedule_steps=7), mt.A2C()) == ["schedule_steps=7", "schedule_steps=None"]


def test_environments_are_never_compared():
    logs = [log(env="A", env_kwargs={"g": g, "m": 1}) for g in (1, "1")] + [log(env="B")]
    result = mt.report(logs)
    assert list(result.verdicts) == ["A g=1", "A g='1'", "B"]
    assert result.pairs == []
    with pytest.raises(mt.UsageError, match="several environments"):
        mt.report(logs, threshold=1)


def test_a_seed_found_twice_counts_once():
    stored = {name: value for name, value in log().settings.items() if value is not None} | {
        "hidden": [64, 64]
    }
    result = mt.report(log(3, status="unfinished"), log(5), log(5, settings=stored))
    assert [(row["runs"], row["iqm"]) for row in result.settings] == [(1, 5)]
    assert str(result).count("a seed counts once") == 2


def test_curves_average_each_stretch_and_fill_the_empty_ones():
    curves = bin_curves([(np.array([1, 2, 25]), np.array([1, 3, 8]))], end=40, bins=4)
    assert curves.x.tolist() == [5, 15, 25, 35]
    assert curves.rows.tolist() == [[2, 5, 8, 8]]


def test_a_band_of_few_runs_is_their_range():
    _, (panel,) = new_figure()
    draw_band(panel, "a", bin_curves([(np.array([1]), np.array([value])) for value in (1, 2, 6)], 2, bins=2))
    assert panel.lines[0].get_ydata().tolist() == [3, 3]
    assert set(panel.collections[0].get_paths()[0].vertices[:, 1]) == {1, 6}


def test_the_measures_of_one_run():
    rising = log(range(1, 101))
    assert final_return(rising) == 95.5
    assert worst_fall(rising) == 0
    assert worst_fall(log([9] * 40 + [2] * 30 + [20] * 30)) == 7
    # Episodes 21 to 40 are the first twenty to average 30.
    assert dataclasses.astuple(arrival(rising, 30)) == (True, 400, 4, None)
    assert dataclasses.astuple(arrival(rising, 99)) == (False, 1000, 10, None)
    assert not arrival(log([50] + [0] * 99), 30).reached  # one lucky episode
    assert arrival(log(0.1), 0.1).steps == 200  # despite rounding


def test_time_to_the_threshold_counts_runs_that_never_reach_it():
    def median(*runs):
        (row,) = mt.report([dataclasses.replace(run, seed=seed) for seed, run in enumerate(runs)]).settings
        return row["reached"], row["steps_to_threshold"], row["seconds_to_threshold"]

    early, late, never = (
        log([0] * zeros + [1] * (100 - zeros), reward_threshold=1) for zeros in (0, 50, 100)
    )
    assert median(early, late, never) == (2, 700, 7)
    assert median(early, never, never) == (1, None, None)
    assert median(early, late, log(episodes=0, status="unfinished")) == (2, 200, 2)
    assert median(early, late, log(episodes=0, status="failed")) == (2, 700, 7)


def test_verdicts_claim_only_what_the_seeds_show():
    assert "The best is lam=1" in said(setting(0, [1, 2, 3, 4]), setting(1, [5, 6, 7, 8]))
    assert "cannot tell lam=1 from lam=0" in said(setting(0, [1, 3, 5, 7]), setting(1, [2, 4, 6, 8]))
    assert "cannot tell" in said(setting(0, [500] * 6), setting(1, [500] * 6))
    few = said(setting(0, [1, 2, 3]), setting(1, [7, 8, 9]))
    assert "Too few seeds to tell" in few
    assert "at least 4 seeds" in few


def test_the_luckiest_of_twenty_equal_settings_is_not_called_better():
    scores = np.random.default_rng(0).normal(size=(20, 10))
    text = said([setting(index / 20, row) for index, row in enumerate(scores)])
    assert "from rows 2–20" in text
    assert "beats" not in text


def test_a_narrow_terminal_splits_the_table_and_no_figure():
    console = Console(width=70, file=io.StringIO())
    console.print(mt.report(setting(0, range(5)), setting(0.125, range(5, 10)), threshold=3))
    rows = [line.split() for line in console.file.getvalue().splitlines() if line.startswith("1")]
    assert [" ".join(row) for row in rows] == ["1 lam=0.125 5 1k 7 5 to 9 –", "1 lam=0.125 0 5 of 5 200, 2 s"]


def test_failing_does_not_help_a_setting():
    result = mt.report(setting(0, [99, None, None, None, None]), setting(1, [1, 2, 3, 4, 5]))
    assert [(row["setting"], row["iqm"], row["failed"]) for row in result.settings] == [
        ("lam=1", 3, 0),
        ("lam=0", 99, 4),
    ]
    assert result.pairs[0]["probability"] == 0.8
    for text in ("99*", "1 of 5", "Survivors are not a fair sample", "lam=0, seed 4: failed. It diverged."):
        assert text in str(result)


def test_unfinished_runs_are_named_and_stopped_ones_count():
    runs = [log(1), log(50, 1, episodes=30, status="unfinished"), log(3, 2, episodes=30, status="stopped")]
    result = mt.report(runs)
    assert result.settings[0]["iqm"] == 2
    assert [row["steps"] for row in result.runs] == [1000, 300, 300]
    for text in ("2*", "are unfinished", "stopped early", "seed 1: unfinished"):
        assert text in str(result)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("run", "pictures"),
    [
        (log(episodes=0, reward_threshold=1), []),
        (log(status="unfinished"), ["curves-1.png"]),
        (log(episodes=1, timing={}, reward_threshold=1), ["curves-1.png", "finals-1.png"]),
    ],
)
def test_a_report_of_very_little(run, pictures, tmp_path):
    result = mt.report(run, out=tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.png")) == pictures
    assert "nothing to compare" in str(result)
    assert "nan" not in str(result) + (tmp_path / "runs.csv").read_text().splitlines()[1]
    json.dumps(result.settings, allow_nan=False)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_everywhere(tmp_path):
    name = r"=<blink>$\oops^$ [/bold] {{ 1 }}"  # Matplotlib and Rich would each raise on their part
    runs = [
        log(env=name, settings=log().settings | {"network": network}, seed=seed, **fields)
        for network in (name, "mlp")
        for seed, fields in enumerate([{}, {"status": "failed", "failure": f"{name}\x1b[2J"}])
    ]
    result = mt.report(runs, out=tmp_path)
    assert f"A2C on {name}" in str(result)
    assert "\x1b" not in str(result)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert f"network={name}" in page.text
    assert not page.tags & {"blink", "script", "link"}
    assert [link[:15] for link in page.links] == ["data:image/png;"] * 2
    for file in ("runs.csv", "settings.csv", "pairs.csv"):
        rows = list(csv.reader((tmp_path / file).read_text(encoding="utf-8").splitlines()))
        assert rows[1][0] == f"'{name}"
        assert not any(cell.startswith("=") for row in rows for cell in row)


def test_only_an_earlier_report_is_replaced(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    one, two = setting(0, [-1], episodes=0), setting(0, [None], episodes=0) + setting(1, [None])
    mt.report(one)
    assert not list(tmp_path.iterdir())
    assert capsys.readouterr().out == ""
    mt.report(two, out="a")
    (tmp_path / "a" / "notes.txt").write_text("mine")
    mt.report(one, out="a")
    kept = {path.name for path in (tmp_path / "a").iterdir()}
    assert kept == {"notes.txt", "report.html", "runs.csv", "settings.csv"}
    (tmp_path / "runs.csv").write_text("mine")
    with pytest.raises(mt.UsageError, match=r"runs\.csv that is not from a report"):
        mt.report(one, out=".")
    assert (tmp_path / "runs.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [([], {}, "no runs"), ([3], {}, "not 3"), ([log()], {"threshold": math.nan}, "threshold must be")],
)
def test_mistakes_are_named(sources, options, message):
    with pytest.raises(mt.UsageError, match=message):
        mt.report(*sources, **options)


@pytest.mark.slow
def test_a_sweep_and_its_folder_give_the_same_report(tmp_path, capsys):
    study = mt.sweep(mt.A2C(), "CartPole-v1", grid={"lam": [0, 1]}, seeds=2, steps=2000, out=tmp_path)
    expected = mt.report(study, threshold=15).settings
    assert mt.report(study.runs, threshold=15).settings == expected
    assert main(["report", str(tmp_path), "--threshold", "15", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    for row, wanted in zip(printed["settings"], expected, strict=True):
        assert row == pytest.approx(wanted, abs=0.01)
    assert (tmp_path / "report" / "report.html").is_file()
    assert main(["report", str(tmp_path)]) == 0
    assert "Too few seeds to tell" in capsys.readouterr().out
    assert main(["report", str(tmp_path / "report")]) == 2
