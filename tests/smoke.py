"""A short train, resume and export, with whichever versions are installed. `.ci/versions` runs it."""

import importlib.metadata
import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np

import matinee as mt

with tempfile.TemporaryDirectory() as folder:
    ppo = mt.PPO(hidden=(8,), rollout_steps=16, epochs=1)
    sac = mt.SAC(hidden=(8,), warmup_steps=64, batch_size=8)
    for config, env, backend in ((ppo, "CartPole-v1", "compiled"), (sac, "Pendulum-v1", "gymnasium")):
        out = Path(folder, config.name)
        mt.train(config, env, steps=128, backend=backend, out=out, tensorboard=True)
        run = mt.resume(out, steps=256)
        assert run.steps == 256
        assert np.isfinite(mt.evaluate(mt.load(out), env, episodes=1).mean)
        assert mt.export(out, out / "policy.onnx").stat().st_size
    assert mt.report(folder, out=Path(folder, "report")).runs
    if importlib.util.find_spec("envpool"):
        assert np.isfinite(
            mt.evaluate(mt.load(Path(folder, "ppo")), "CartPole-v1", 2, backend="envpool").mean
        )

versions = (f"{name} {importlib.metadata.version(name)}" for name in ("jax", "equinox", "gymnasium", "numpy"))
print(f"Passed on Python {sys.version.split()[0]} with", ", ".join(versions))
