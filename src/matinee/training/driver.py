"""Carrying out jobs: the loop over chunks, and what is kept however it ends."""

import contextlib
import dataclasses
import functools
import json
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from matinee.envs.identity import env_content
from matinee.envs.source import Source, name_of, open_env
from matinee.errors import Diverged, RunError, UsageError, import_extra
from matinee.policy.evaluation import judging
from matinee.runtime import devices
from matinee.spaces import Findings
from matinee.storage.arrays import Arrays
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.description import Description
from matinee.storage.files import CHECKPOINT, POLICY
from matinee.storage.folder import last_checkpoint, locked, refuse_occupied
from matinee.training.actors.collector import ActorCollector
from matinee.training.collector import Collector
from matinee.training.loop import Pacer, check_plan, make_collector
from matinee.training.plan import Plan
from matinee.training.run import Job, Run
from matinee.training.session import Session

SAVE_EVERY_SECONDS = 10
SAVING_SHARE = 0.02  # of the time, at most

Watch = Callable[[Job, Run], None]


def open_job(job: Job) -> contextlib.AbstractContextManager[Source]:
    options = job.options
    return open_env(job.env, job.env_kwargs, job.backend, options.workers, options.log_info, (job.seed,))


def check_job(job: Job, source: Source, lane: int = 0) -> tuple[Plan, Any]:
    """Refuse a job that cannot start. Returns its plan and its device."""
    if job.options.tensorboard:
        import_extra("tensorboardX", "tensorboard")
        if not job.out:
            raise UsageError("tensorboard needs a run folder to write in. Pass out=.")
    if job.options.eval_every and job.eval_env is None and source.is_ready_made:
        raise UsageError(
            "eval_every needs a second environment, as evaluating must not disturb the one that trains. "
            "Pass eval_env=, or a class or function in place of the object."
        )
    plan = Plan.of(job.config, source.spaces)
    return plan, check_plan(plan, source, job.options, lane)


def execute(job: Job, source: Source, watch: Watch, stopping: threading.Event, lane: int = 0) -> Run:
    (result,) = execute_together([job], source, watch, stopping, lane)
    if isinstance(result, BaseException):
        raise result
    return result


def execute_together(
    jobs: Sequence[Job],
    source: Source,
    watch: Watch,
    stopping: threading.Event,
    lane: int = 0,
    device: Any = None,
) -> list[Run | BaseException]:
    """Each job's run, or what ended it. Several jobs must share their program, budget, options and step."""
    started, first = time.perf_counter(), jobs[0]
    stored = Checkpoint.spaces_in(first.out / CHECKPOINT) if first.resumes and first.out else None
    if stored and stored.with_findings(Findings()) == source.declared:
        source.spaces = stored  # the networks were trained on what the first look showed
    plan, usual_device = check_job(first, source, lane)
    plans = [plan, *(plan.with_config(job.config) for job in jobs[1:])]
    source.identify(first.env, first.content)
    source.copies_found = first.copies or source.copies_found
    if first.eval_env is not None:
        eval_name, eval_content = name_of(first.eval_env), env_content(first.eval_env, {})
        source.record = dataclasses.replace(source.record, eval_name=eval_name, eval_content=eval_content)
    with contextlib.ExitStack() as stack:
        saved = [_open_folder(job, source, stack) for job in jobs]
        judge = stack.enter_context(judging(source, first.eval_env, first.options))
        if first.options.actors:
            collector = stack.enter_context(_with_actors(first, plan, source, usual_device, stopping))
        else:
            collector = make_collector(
                plans, [job.seed for job in jobs], source, device or usual_device, stopping
            )
        if checkpoints := [each for each in saved if each]:
            collector.restore([checkpoint.state for checkpoint in checkpoints])
        sessions = []
        for job, policy, checkpoint in zip(jobs, collector.policies(), saved, strict=True):
            where = devices.describe(collector.device)
            sessions.append(session := Session(job, source, where, policy, judge(job.seed), started))
            if checkpoint:
                session.restore(checkpoint, collector.KEEPS_EPISODES)
            if job.out:
                session.open_folder(job.out)
        _warn_of_schedule(first)
        return _drive(collector, sessions, watch, stopping)


def _with_actors(
    job: Job, plan: Plan, source: Source, device: Any, stopping: threading.Event
) -> contextlib.AbstractContextManager[Collector]:
    source.close()  # this copy may hold a port or a licence
    opener = functools.partial(open_job, dataclasses.replace(job, eval_env=None, callback=None))
    return contextlib.closing(ActorCollector(plan, job.seed, opener, job.options, device, stopping))


def _open_folder(job: Job, source: Source, stack: contextlib.ExitStack) -> Checkpoint | None:
    if not job.out:
        return None
    stack.enter_context(locked(job.out))
    if not job.resumes:
        refuse_occupied(job.out)
    if checkpoint := last_checkpoint(job.out):
        now = Description.of(job.config, source.record, job.seed, job.options)
        checkpoint.check_fit(job, now, json.loads(json.dumps(source.spaces.data)))
    return checkpoint


def _warn_of_schedule(job: Job) -> None:
    config = job.config
    if config.lr_decay and config.schedule_steps and config.steps > config.schedule_steps:
        warnings.warn(
            f"The learning rate's schedule ends at step {config.schedule_steps:,}, and it stays at "
            f"{1 - config.lr_decay:.0%} of its start from there. Raise schedule_steps to stretch it.",
            stacklevel=1,
        )


def _drive(
    collector: Collector, sessions: list[Session], watch: Watch, stopping: threading.Event
) -> list[Run | BaseException]:
    pacer, going = Pacer(collector, len(sessions)), dict(enumerate(sessions))
    results: dict[int, Run | BaseException] = {}
    job = sessions[0].job
    every = job.options.checkpoint_every
    save_at = time.monotonic() + (SAVE_EVERY_SECONDS if every is None else every)
    states = functools.cache(collector.arrays)  # views, which must be dropped before each chunk

    def state_of(at: int) -> Arrays | None:
        return None if isinstance(collector.halted_by, Diverged) else states()[at]

    for at, session in going.items():
        session.state = functools.partial(state_of, at)
    collector.meanwhile = lambda steps: watch(job, dataclasses.replace(sessions[0].run, steps=steps))
    try:
        while True:
            halt = collector.halted_by or (KeyboardInterrupt() if stopping.is_set() else None)
            for at, session in list(going.items()):
                if halt or session.failure or session.status != "unfinished":
                    results[at] = _end(session, halt if session.status == "unfinished" else None)
                    del going[at]
            if not going:
                return [results[at] for at in range(len(sessions))]
            if (began := time.monotonic()) >= save_at:
                for session in going.values():
                    _save_and_go_on(session)
                pause = max(SAVE_EVERY_SECONDS, (time.monotonic() - began) / SAVING_SHARE)
                save_at = time.monotonic() + (pause if every is None else every)
            states.cache_clear()
            leader = next(iter(going.values()))
            traces = pacer.advance(leader.steps, min(leader.next_pause, job.config.steps))
            for at, session in going.items() if traces else ():
                try:
                    session.add(traces[at])
                    watch(session.job, session.run)
                except Exception as error:
                    session.failure = error
                    session.is_sound = session.policy is traces[at].policy
    except BaseException as error:  # the collector's state may be gone, but not the last chunk's policy
        for session in going.values():
            session.is_sound = False
            _end(session, error)
        raise


def _save_and_go_on(session: Session) -> None:
    try:
        session.save()
    except RunError as error:
        warnings.warn(f"{error} Training goes on.", stacklevel=1)


def _end(session: Session, halt: BaseException | None) -> Run | BaseException:
    """Save a run, and give it or what ended it, which then carries it."""
    session.failure = session.failure or halt
    try:
        session.save()
    except RunError as error:
        if session.failure:
            session.failure.add_note(str(error))
        session.failure = session.failure or error
    if isinstance(session.failure, Exception):
        session.status = "failed"
    run = session.result()
    session.state = lambda: None
    if folder := session.folder:
        folder.close(run, session.job.plots)
        if not session.steps and not session.job.resumes:
            folder.abandon()
    if not session.failure:
        return run
    session.failure.run = run  # type: ignore[attr-defined]
    if run.steps and session.job.keeps_state and not (folder and (folder.path / POLICY).exists()):
        session.failure.add_note(
            f"The run up to step {run.steps:,} is this error's .run, and .run.save(folder) keeps it. "
            "In a notebook, the error is sys.last_value."
        )
    return session.failure
