"""What a section's figures allow one to say, in sentences."""

from collections.abc import Sequence

import numpy as np

from matinee.experiments.report.groups import printable
from matinee.experiments.report.measures import last_step
from matinee.experiments.report.summary import Section, Summary
from matinee.experiments.statistics import MIN_SEEDS, seeds_needed
from matinee.policy.evaluation import Evaluation
from matinee.storage.logs import RunLog, final_episodes

FEW_RUNS = 3
MAX_NAMED = 60  # characters of labels in one sentence


def verdicts(section: Section) -> list[str]:
    """The answer to "which setting is better?", and then whatever limits it."""
    return _answer(section) + _teachers(section) + _limits(section)


def _answer(section: Section) -> list[str]:
    compared = section.compared
    if not compared or not len(compared[0].finals):
        return ["No run has a final return, so there is nothing to compare."]
    if len(compared) == 1:
        return [f"Only {compared[0].label} has results, so there is nothing to compare it with."]
    leader, sentences = _names(section, compared[:1]), []
    beaten, tied, unknown = [], [], []
    for place, other in enumerate(compared[1:], 1):
        result = section.comparisons[0, place]
        if result.better:
            beaten.append(other)
        elif result.differs:
            sentences.append(f"Row {place + 1} beats row 1 by more than chance, though its IQM is lower.")
        elif result.enough_seeds:
            tied.append(other)
        else:
            unknown.append(other)
    if len(beaten) == len(compared) - 1:
        return [f"The best is {leader}: it beats {_names(section, beaten)} by more than chance."]
    if beaten:
        sentences.append(f"By more than chance, {leader} beats {_names(section, beaten)}.")
    if tied:
        sentences.append(
            f"These seeds cannot tell {leader} from {_names(section, tied)}. "
            "They may be equal, or more seeds may part them."
        )
    if unknown:
        sentences.append(
            f"Too few seeds to tell {leader} from {_names(section, unknown)}: the order may be chance. "
            f"Comparing {len(compared)} settings takes at least {seeds_needed(len(compared))} seeds each."
        )
    return sentences


def _teachers(section: Section) -> list[str]:
    """With enough seeds, each run counts once. With fewer, their episodes do."""
    sentences = []
    for setting in section.settings:
        if logs := [log for log in setting.group.scored if log.teacher_returns]:
            ours = [log.episodes.returns[final_episodes(log.episodes, last_step(log))] for log in logs]
            theirs = [np.array(log.teacher_returns) for log in logs]
            if len({log.teacher_returns for log in logs}) == 1:  # one dataset, whose episodes count once
                theirs = [*theirs[0][:, None]]
            final, teacher = (
                Evaluation.of_returns(
                    [each.mean() for each in side] if len(side) >= FEW_RUNS else np.concatenate(side)
                )
                for side in (ours, theirs)
            )
            sentences.append(f"While exploring, {setting.label} ends at {final.versus(teacher)}.")
    return sentences


def _limits(section: Section) -> list[str]:
    settings, sentences = section.settings, []
    if failed := [each for each in settings if each.group.with_status("failed")]:
        sentences.append(
            f"Runs of {_names(section, failed)} failed. Survivors are not a fair sample, so returns marked * "
            "may flatter. In comparisons, a failed run ranks below all others."
        )
    if unfinished := [each for each in settings if each.group.with_status("unfinished")]:
        sentences.append(
            f"Runs of {_names(section, unfinished)} are unfinished. The rest may not be a fair sample, so "
            "returns marked * and their comparisons may change."
        )
    if empty := [each for each in settings if any(map(_has_no_episode, each.group.logs))]:
        sentences.append(
            f"Runs of {_names(section, empty)} ended without finishing an episode, and have no return. "
            "The rest, marked *, are not a fair sample."
        )
    if stopped := [each for each in settings if each.group.with_status("stopped")]:
        sentences.append(
            f"Runs of {_names(section, stopped)} stopped early. Their final return is from just before they "
            "stopped, and their curves stay level from there."
        )
    if few := [each for each in settings if 0 < len(each.finals) < MIN_SEEDS]:
        sentences.append(
            f"A 95% interval takes {MIN_SEEDS} seeds. There are too few for {_names(section, few)}, so bands "
            "there run from the lowest seed to the highest."
        )
    if len({setting.group.logs[0].settings["steps"] for setting in settings}) > 1:
        sentences.append("The budgets differ, so final returns come after different numbers of steps.")
    return sentences


def left_out(section: Section) -> list[str]:
    """A line for each run that is not in the returns."""
    lines = []
    for setting in section.settings:
        group = setting.group
        scored = set(group.scored)
        reasons = [(log, _reason(log)) for log in group.logs if log not in scored]
        reasons += [(log, "found again, and a seed counts once") for log in group.repeats]
        for log, reason in reasons:
            where = f" ({log.path})" if log.path else ""
            lines.append(printable(f"{group.label}, seed {log.seed}{where}: {reason}"))
    return lines


def _has_no_episode(log: RunLog) -> bool:
    return log.status in ("finished", "stopped") and not len(log.episodes)


def _reason(log: RunLog) -> str:
    if _has_no_episode(log):
        return "no episode finished"
    return f"failed. {log.failure}" if log.failure else log.status


def _names(section: Section, settings: Sequence[Summary]) -> str:
    """Settings by name or, if that would be long, by their rows in the table."""
    named = _listed([setting.label for setting in settings])
    if len(named) <= MAX_NAMED:
        return named
    rows = np.array([section.settings.index(setting) + 1 for setting in settings])
    spans = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    noun = "row" if len(rows) == 1 else "rows"
    ranges = [f"{span[0]}–{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
    return f"{noun} {_listed(ranges)}"


def _listed(words: Sequence[str]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
