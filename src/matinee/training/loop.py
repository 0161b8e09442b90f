"""The training loop. It runs in chunks of rollouts, and logs, evaluates and saves between them."""

import contextlib
import dataclasses
import threading
import time

import numpy as np

from matinee.envs.compiled import CompiledEnv
from matinee.envs.goals import GoalTask
from matinee.envs.source import Source
from matinee.errors import Diverged
from matinee.policy.evaluation import evaluator
from matinee.runtime.devices import Device
from matinee.storage.arrays import Arrays
from matinee.training import resources
from matinee.training.compiled_trainer import CompiledTrainer
from matinee.training.job import Job
from matinee.training.pacing import ChunkSizer, SaveTimer
from matinee.training.python_trainer import PythonTrainer
from matinee.training.run import Result
from matinee.training.session import Session, Watch
from matinee.training.setup import claimed, settled
from matinee.training.start import Start
from matinee.training.trainer import Trainer, chunk_capacity
from matinee.training.warm_start import warm_start

KEY = "training.key"


def train(job: Job, source: Source, watch: Watch, stopping: threading.Event, turn: int = 0) -> Result:
    """Gives the run, or the error that ended it. Runs side by side take the devices in `turn`."""
    started, job = time.perf_counter(), settled(job, source)
    with contextlib.ExitStack() as stack:
        checkpoint, warm = stack.enter_context(claimed(job)), None
        if checkpoint and job.start:  # whose record has what was found out then
            job = dataclasses.replace(job, start=Start(checkpoint.description.start or job.start.record))
        elif job.start:
            warm = warm_start(job, source, stopping)
            job = warm.job
        evaluate = stack.enter_context(evaluator(source, job.eval_env, job.options, job.config.critic_only))
        trainer = make_trainer(job, source, resources.device_for(job, turn), stopping)
        stack.callback(trainer.close)
        if checkpoint:
            trainer.restore(checkpoint.state)
        if warm:  # the environments and the random key stay the trainer's own
            own = {
                name: np.array(x)
                for name, x in trainer.arrays().items()
                if name not in warm.state or name == KEY
            }
            trainer.restore({**warm.state, **own})
            warm.state.clear()

        def state() -> Arrays | None:
            return None if isinstance(trainer.halted_by, Diverged) else trainer.arrays()

        session = Session(job, source, trainer.device, trainer.policy(), evaluate, state, started)
        session.open(checkpoint, trainer.KEEPS_EPISODES)
        session.steps += warm.steps if warm else 0
        try:
            _loop(trainer, session, watch, stopping)
        except BaseException as error:  # the trainer's state may be gone, but not the last chunk's policy
            session.end(error, state_is_lost=True)
            raise
        return session.end(trainer.halted_by)


def _loop(trainer: Trainer, session: Session, watch: Watch, stopping: threading.Event) -> None:
    job = session.job
    chunks, saving = ChunkSizer(chunk_capacity(job)), SaveTimer(job.options.checkpoint_every)
    trainer.meanwhile = lambda steps: watch(dataclasses.replace(session.run, steps=steps))
    while session.goes_on and not trainer.halted_by and not stopping.is_set():
        saving.save_if_due([session])
        trace = trainer.advance(session.steps, chunks.start(session))  # which collects and learns
        chunks.stop()
        if trace:
            session.add(trace, watch)


def make_trainer(job: Job, source: Source, device: Device, stopping: threading.Event) -> Trainer:
    if job.is_compiled and isinstance(source.first, CompiledEnv):
        return CompiledTrainer(job, source.first, device)
    if job.options.actors:
        from matinee.training.actors.trainer import ActorTrainer  # only Ray's users pay for importing this

        source.close()  # this copy may hold a port or a licence
        return ActorTrainer(job, device, stopping, _goal_task(job, source))
    envs = source.vector(job.config.rollout_shape[1])
    return PythonTrainer(job, envs, device, stopping, _goal_task(job, source))


def _goal_task(job: Job, source: Source) -> GoalTask | None:
    return GoalTask(source.first, job.program.spaces) if job.program.relabels else None
