"""What comes before a run's first step: refusing what cannot work, and claiming its folder."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Iterator
from pathlib import Path

from matinee.envs.identity import env_content
from matinee.envs.opening import name_of
from matinee.envs.source import Source
from matinee.errors import UsageError, import_extra
from matinee.spaces import Findings
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.files import CHECKPOINT
from matinee.storage.folder import last_checkpoint, locked, refuse_occupied
from matinee.training import resources
from matinee.training.job import Job


def check_job(job: Job) -> None:
    """Refuse a job that cannot start."""
    options, num_envs = job.options, job.config.rollout_shape[1]
    if job.callback is not None and not callable(job.callback):
        raise UsageError(f"callback must be a function of the run so far, not {job.callback!r}.")
    if options.tensorboard:
        import_extra("tensorboardX", "tensorboard")
        if not job.out:
            raise UsageError("tensorboard needs a run folder to write in. Pass out=.")
    if options.eval_every and job.eval_env is None and job.is_ready_made:
        raise UsageError(
            "eval_every needs a second environment, as evaluating must not disturb the one that trains. "
            "Pass eval_env=, or a class or function in place of the object."
        )
    if options.workers > num_envs:
        raise UsageError(f"workers is {options.workers}, but num_envs is only {num_envs}. Raise num_envs.")
    if options.actors:
        _check_actors(job)
    elif options.address:
        raise UsageError("address names the Ray cluster for actors. Give actors too, or leave it out.")
    resources.check_memory(job, resources.device_for(job))
    if not job.start and job.config.steps <= (warmup_steps := getattr(job.config, "warmup_steps", 0)):
        warnings.warn(f"steps is within warmup_steps, {warmup_steps:,}, so nothing is learned.", stacklevel=4)


def _check_actors(job: Job) -> None:
    if not job.program.algorithm.TOLERATES_LAG:
        raise UsageError(
            f"actors play with older weights, which {type(job.config).__name__} cannot learn from. "
            "DDPG, D4PG, TD3 and SAC can. Use workers instead."
        )
    if job.record.backend == "compiled":
        raise UsageError("actors step Python environments, and this one is compiled. Raise num_envs instead.")
    if job.is_ready_made:
        raise UsageError(
            "actors each make their own environments. Give an id, a class or a function, not an object."
        )
    import_extra("ray", "ray")


def keep_findings(source: Source, checkpoint_folder: Path | None) -> None:
    """Read an environment as a stored run did. Its networks were trained on what its own look showed."""
    stored = Checkpoint.spaces_in(checkpoint_folder / CHECKPOINT) if checkpoint_folder else None
    if stored and stored.with_findings(Findings()) == source.declared:
        source.spaces = stored


def settled(job: Job, source: Source) -> Job:
    """A job that is checked, and that knows its open environment."""
    if job.start:  # whose policy and logs were read so
        source.spaces = source.declared.with_findings(job.program.spaces.findings)
    keep_findings(source, job.out if job.resumes else None)
    source.identify(job.env, job.record.content)
    source.copies_found = job.copies or source.copies_found
    record = source.record
    if job.eval_env is not None:
        record = dataclasses.replace(
            record, eval_name=name_of(job.eval_env), eval_content=env_content(job.eval_env, {})
        )
    job = dataclasses.replace(job.with_config(job.config, source.spaces), record=record)
    check_job(job)
    config = job.config
    if config.lr_decay and config.schedule_steps and config.steps > config.schedule_steps:
        warnings.warn(
            f"The learning rate's schedule ends at step {config.schedule_steps:,}, and it stays at "
            f"{1 - config.lr_decay:.0%} of its start from there. Raise schedule_steps to stretch it.",
            stacklevel=1,
        )
    return job


@contextlib.contextmanager
def claimed(job: Job) -> Iterator[Checkpoint | None]:
    """Lock a job's folder, if it has one. Gives the checkpoint to go on from, if there is one."""
    if not job.out:
        yield None
        return
    with locked(job.out):
        if not job.resumes:
            refuse_occupied(job.out)
        if checkpoint := last_checkpoint(job.out):
            checkpoint.check_fit(
                job.out, job.config, job.description, json.loads(json.dumps(job.program.spaces.data))
            )
        yield checkpoint
