"""Many runs on a compiled environment as one `vmap`, which is how an accelerator is filled."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from matinee.envs.compiled import CompiledEnv, Static
from matinee.envs.source import Source
from matinee.policy.evaluation import evaluator
from matinee.policy.policy import Policy
from matinee.runtime import devices
from matinee.runtime.devices import Device
from matinee.storage.arrays import Arrays, refilled, to_arrays
from matinee.training import compiled_trainer
from matinee.training.compiled_trainer import Constants, partition_for, policy_of, trace_of
from matinee.training.job import Job
from matinee.training.pacing import ChunkSizer, SaveTimer
from matinee.training.program import Program
from matinee.training.run import Run
from matinee.training.session import Session, Watch
from matinee.training.setup import claimed, settled
from matinee.training.trainer import Trace, chunk_capacity

STACKED_ROWS = 2**26  # transitions that the logs of all the runs hold together
OWN_FLOATS = Constants(env_arrays=None, hyperparameters=0)


def _over_runs(
    program: Program, env: Static, name: str, constants: Constants, shared: PyTree, *own: PyTree
) -> PyTree:
    """A single run's function, by its name. The runs share the environment, and its last arguments."""
    function = getattr(compiled_trainer, name)
    return jax.vmap(lambda constants, own: function(program, env, constants, *own, *shared), (OWN_FLOATS, 0))(
        constants, own
    )


def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _unstack(tree: PyTree) -> list[PyTree]:
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    return [
        jax.tree.unflatten(structure, [leaf[run, ...] for leaf in leaves]) for run in range(len(leaves[0]))
    ]


class StackedTrainer:
    """As `CompiledTrainer`, for runs of one program that each have their own floats and seed."""

    def __init__(self, jobs: Sequence[Job], env: CompiledEnv, device: Device) -> None:
        self._jobs, self._env, self._device, first = jobs, env, device, jobs[0]
        self.capacity = min(
            chunk_capacity(first), max(STACKED_ROWS // (len(jobs) * first.config.rollout_size), 1)
        )
        arrays, self._static = partition_for(first, env)
        hyperparameters = _stack([first.program.hyperparameters(job.config) for job in jobs])
        self._constants = devices.put(Constants(arrays, hyperparameters), device)
        self._arrays: list[Arrays] = []
        self._state, self._slots = self._call("start", (), *_stack([job.untrained() for job in jobs]))

    def _call(self, name: str, shared: PyTree, *own: PyTree) -> PyTree:
        arguments, donated = (self._constants, shared, *own), [] if name == "start" else [2]
        return self._jobs[0].program.compile(
            _over_runs, [self._static, name], arguments, self._device, donated
        )(*arguments)

    def advance(self, steps: int, rollouts: int) -> list[Trace]:
        self._arrays = []
        ahead = steps + self._jobs[0].config.rollout_size * np.arange(self.capacity)
        schedules = _stack([job.progress(ahead) for job in self._jobs])
        (self._state, self._slots), logs = self._call(
            "chunk", [np.int32(rollouts)], (self._state, self._slots), schedules
        )
        logs = _unstack(jax.tree.map(lambda column: np.asarray(column)[:, :rollouts], logs))
        return [
            trace_of(entries, [metrics], policy, steps)
            for (entries, metrics), policy in zip(logs, self.policies(), strict=True)
        ]

    def policies(self) -> list[Policy]:
        return policy_of(self._jobs[0], self._env, self._state.unpack_on_host()).unstacked()

    def _whole(self) -> dict[str, PyTree]:
        return {"training": self._state.unpack_on_host(), "envs": self._slots.unpack_on_host()}

    def arrays(self, run: int) -> Arrays:
        self._arrays = self._arrays or _unstack(to_arrays(self._whole()))  # views, until the next chunk
        return self._arrays[run]

    def restore(self, saved: Sequence[Arrays]) -> None:
        whole = refilled(self._whole(), saved, stacked=True)
        self._slots = self._slots.refilled(whole["envs"])
        self._state = self._call("resume", (), self._state.refilled(whole["training"]))


def train_stacked(
    jobs: Sequence[Job], source: Source, watches: Sequence[Watch], stopping: threading.Event, device: Device
) -> list[Run | BaseException]:
    """Each job's run, or what ended it. They must share their program, budget, options and step."""
    assert isinstance(source.first, CompiledEnv)
    started, first = time.perf_counter(), settled(jobs[0], source)
    jobs = [dataclasses.replace(job, program=first.program, record=first.record) for job in jobs]
    with contextlib.ExitStack() as stack:
        checkpoints = [stack.enter_context(claimed(job)) for job in jobs]
        evaluate = stack.enter_context(evaluator(source, None, first.options, first.config.critic_only))
        trainer = StackedTrainer(jobs, source.first, device)
        if any(checkpoints):
            trainer.restore([checkpoint.state for checkpoint in checkpoints if checkpoint])
        sessions = {
            run: Session(
                job, source, device, policy, evaluate, functools.partial(trainer.arrays, run), started
            )
            for run, (job, policy) in enumerate(zip(jobs, trainer.policies(), strict=True))
        }
        for session, checkpoint in zip(sessions.values(), checkpoints, strict=True):
            session.open(checkpoint, keeps_episodes=True)
        chunks, saving = ChunkSizer(trainer.capacity, len(jobs)), SaveTimer(first.options.checkpoint_every)
        results = {}
        try:
            while True:
                for run in [run for run, each in sessions.items() if stopping.is_set() or not each.goes_on]:
                    results[run] = sessions[run].end()
                    del sessions[run]
                if not sessions:
                    return [results[run] for run in range(len(jobs))]
                saving.save_if_due(sessions.values())
                leader = next(iter(sessions.values()))
                traces = trainer.advance(leader.steps, chunks.start(leader))
                chunks.stop()
                for run, session in sessions.items():
                    session.add(traces[run], watches[run])
        except BaseException as error:
            for session in sessions.values():
                session.end(error, state_is_lost=True)
            raise
