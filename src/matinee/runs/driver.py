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

from matinee import devices
from matinee.envs.source import Source, name_of, open_env
from matinee.errors import Diverged, RunError, UsageError, import_extra
from matinee.runs.checkpoint import Checkpoint
from matinee.runs.description import Description
from matinee.runs.files import CHECKPOINT, CURVE
from matinee.runs.folder import RunFolder, last_checkpoint, locked, refuse_occupied
from matinee.runs.plots import plot_run
from matinee.runs.run import Job, Run
from matinee.runs.session import Session
from matinee.spaces import Findings
from matinee.training.actors.collector import ActorCollector
from matinee.training.collector import Collector
from matinee.training.evaluation import judging
from matinee.training.loop import Pacer, check_plan, make_collector
from matinee.training.plan import Plan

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
    if first.eval_env is not None:
        source.record = dataclasses.replace(source.record, eval_name=name_of(first.eval_env))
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
                session.folder = RunFolder(job.out, session.description, session.logs)
        _warn_of_schedule(first)
        _drive(collector, sessions, watch, stopping)
    return [session.failure or session.run for session in sessions]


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


def _drive(collector: Collector, sessions: list[Session], watch: Watch, stopping: threading.Event) -> None:
    pacer, going = Pacer(collector, len(sessions)), dict(enumerate(sessions))
    job = sessions[0].job
    every = job.options.checkpoint_every
    save_at = time.monotonic() + (SAVE_EVERY_SECONDS if every is None else every)
    try:
        while True:
            halt = collector.halted_by or (KeyboardInterrupt() if stopping.is_set() else None)
            ending = {
                at: each for at, each in going.items() if halt or each.failure or each.status != "unfinished"
            }
            due = time.monotonic() >= save_at
            if ending or due:
                began = time.monotonic()
                _save(collector, going if due else ending, ending, halt)
                if due:
                    pause = max(SAVE_EVERY_SECONDS, (time.monotonic() - began) / SAVING_SHARE)
                    save_at = time.monotonic() + (pause if every is None else every)
                going = {at: session for at, session in going.items() if at not in ending}
            if not going:
                return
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
            _end(session, None, error)
        raise


def _save(
    collector: Collector, chosen: dict[int, Session], ending: dict[int, Session], halt: BaseException | None
) -> None:
    states = collector.arrays() if any(session.folder for session in chosen.values()) else None
    for at, session in chosen.items():
        state = states[at] if states and session.is_sound and not isinstance(halt, Diverged) else None
        if at in ending:
            _end(session, state, halt if session.status == "unfinished" else None)
            continue
        try:
            session.save(state)
        except RunError as error:
            warnings.warn(f"{error} Training goes on.", stacklevel=1)


def _end(session: Session, state: Any, halt: BaseException | None) -> None:
    session.failure = session.failure or halt
    try:
        session.save(state)
    except RunError as error:
        error.run = session.run  # type: ignore[attr-defined]  # the only copy of its last steps
        session.failure = session.failure or error
    if isinstance(session.failure, Exception):
        session.status = "failed"
    if folder := session.folder:
        # A full disk has been reported, and neither file is needed to go on.
        with contextlib.suppress(OSError):
            folder.close(session.outcome)
            if not session.steps and not session.job.resumes:
                folder.abandon()
            elif session.steps and session.job.plots:
                plot_run(session.run, folder.path / CURVE)
