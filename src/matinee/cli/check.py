"""`matinee check`."""

import json
from argparse import Namespace

import matinee as mt
from matinee.cli.flags import Parser
from matinee.cli.streams import own_stdout


def declare(parser: Parser) -> None:
    parser.add("env", "A Gymnasium id, module:Id, suite:ID, or file.py:ClassOrFactory.", "ENV")
    parser.add_env_kwargs()
    parser.add_backend("gymnasium")
    parser.add_json()


def check(arguments: Namespace) -> None:
    """Look an environment over, and say which algorithms fit it."""
    with own_stdout(arguments.json):
        checkup = mt.check(
            arguments.env,
            env_kwargs=arguments.env_kwargs,
            wrappers=arguments.wrapper,
            backend=arguments.backend,
        )
    print(json.dumps(vars(checkup) | {"passed": checkup.passed}, default=str) if arguments.json else checkup)
    if failed := [name for name, problem in checkup.problems.items() if problem]:
        raise mt.RunError(f"These checks failed: {', '.join(failed)}.")
