"""What a notebook shows, and the examples that are notebooks."""

from pathlib import Path

import nbclient
import nbformat
import pytest

import matinee as mt

EXAMPLES = Path(__file__).parent.parent / "examples"
TINY = mt.A2C(num_envs=2, rollout_steps=8, hidden=(4,), gamma=0.9)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("lambda_lab", ["<polyline", "Final IQM", "recent return"]),
        ("own_simulator", ["<polyline", "image/gif"]),
    ],
)
def test_an_example_runs_and_shows_its_results(name, shown, tmp_path):
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / f"{name}.ipynb")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    page = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert [text for text in shown if text not in page] == []


@pytest.mark.slow
def test_a_callback_gets_each_row_once_across_a_resume(tmp_path):
    rows = []
    options = {"callback": lambda run: rows.extend(run.new_metrics), "eval_every": 48, "eval_episodes": 1}
    mt.train(TINY, "CartPole-v1", steps=160, out=tmp_path, **options)
    run = mt.resume(tmp_path, steps=320, **options)
    assert [row["step"] for row in rows] == list(range(16, 321, 16))
    assert [row["entropy"] for row in rows] == run.metrics["entropy"].tolist()
    assert run.plot().axes[0].lines[0].get_ydata().tolist() == run.episodes.returns.tolist()


def test_a_users_text_stays_text():
    run = mt.train(TINY, "CartPole-v1", steps=160)
    object.__setattr__(run.record.description.env, "name", "<script>")
    page = mt.report(run)._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page + run._repr_html_()
