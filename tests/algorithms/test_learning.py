"""The presets reach their scores on Gymnasium's own environments, with seeds that tuning never used."""

import pytest
from plants import PLANTS, gap_closed

import matinee as mt
from matinee.config.catalog import ALGORITHMS
from matinee.experiments.reproductions import lambda_study
from matinee.experiments.reproductions.settings import LAMBDA_STUDY

pytestmark = [pytest.mark.learning]

ON_POLICY = ["a2c", "ppo", "trpo", "tnpg"]
GOALS = {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -120}
BOX_GOALS = {"Pendulum-v1": -200, "MountainCarContinuous-v0": 90}
CARTPOLE_BUDGETS = {"a2c": 200_000, "ppo": 100_000}


def assert_reached(name, env, goal, needed, seeds, **options):
    """`needed` of the seeds reach the goal. Once they have, the others cannot matter, and are not trained."""
    means = []
    for seed in range(seeds):
        policy = mt.train(name, env, seed=seed, **options).policy
        means.append(mt.evaluate(policy, env, episodes=32).mean)
        if sum(mean >= goal for mean in means) == needed:
            return
    pytest.fail(f"Fewer than {needed} of {means} reach {goal}.")


@pytest.mark.parametrize(("name", "budget"), CARTPOLE_BUDGETS.items())
def test_cartpole_is_solved_in_nine_of_ten_seeds(name, budget):
    assert mt.preset(name, "CartPole-v1").steps <= budget
    assert_reached(name, "CartPole-v1", 475, needed=9, seeds=10)


@pytest.mark.parametrize(
    ("name", "env"),
    [
        (name, env)
        for name in ALGORITHMS
        for env in (GOALS | BOX_GOALS if name in ON_POLICY else BOX_GOALS)
        if not (name in CARTPOLE_BUDGETS and env == "CartPole-v1")  # nine of ten implies it
    ],
)
def test_the_median_seed_reaches_the_goal(name, env):
    assert_reached(name, env, (GOALS | BOX_GOALS)[env], needed=3, seeds=5)


@pytest.mark.parametrize("name", ["ppo", "ddpg"])
def test_pendulum_through_the_host_collector(name):
    assert_reached(name, "Pendulum-v1", -200, needed=3, seeds=5, backend="gymnasium")


def test_ppo_learns_half_cheetah():
    pytest.importorskip("mujoco")
    assert (
        mt.evaluate(mt.train("ppo", "HalfCheetah-v5", steps=150_000).policy, "HalfCheetah-v5", 4).mean > 500
    )


def test_ddpg_solves_the_reacher_early_and_stays_there(ddpg_reacher):
    assert ddpg_reacher.solved_at <= 110
    assert ddpg_reacher.scores[-10:].min() >= 37


@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name != "ddpg"])
def test_the_reacher_is_solved(name):
    def solved(run):
        return run.solved_at is not None

    assert solved(mt.train(name, "matinee/Reacher-v0", callback=solved))


def test_the_lambda_study_shows_its_pattern(tmp_path):
    study = lambda_study.run_study(LAMBDA_STUDY, None, seeds=3, out=tmp_path)
    curves = {runs[0].config.lam: lambda_study.curves(runs) for runs in lambda_study.by_label(study).values()}
    steps = curves[0][0].x
    score = {lam: returns.rows.mean(axis=0) for lam, (returns, _) in curves.items()}
    for lam in (0.95, 1):
        assert score[lam][steps < 50_000].max() > 200
        assert score[lam][-5:].mean() > 300
    assert score[0][steps < 100_000].max() < 100
    assert score[0].min() < 12
    assert curves[0][1].rows.mean(axis=0).min() < 0.15
    assert score[0].mean() < score[0.5].mean() < score[0.95].mean()


@pytest.mark.parametrize(
    ("config", "name"),
    [(mt.PPO(), "CompressorHouse"), (mt.PPO(), "StirredReactor"), (mt.SAC(steps=30_000), "HeatedRoom")],
    ids=["ppo-mixed", "ppo-income", "sac"],
)
def test_the_defaults_learn_a_simulator_in_its_own_units(config, name):
    assert gap_closed(mt.train(config, PLANTS[name]).policy, PLANTS[name]) > 0.85
