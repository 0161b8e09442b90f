"""`matinee check`."""

import json

from matinee.cli.cache import use_compilation_cache
from matinee.cli.flags import Parser, own_stdout
from matinee.errors import RunError


def check(words: list[str]) -> None:
    """Look an environment over, and say which algorithms fit it."""
    parser = Parser("check", check.__doc__)
    parser.add_argument("env", metavar="ENV", help="A Gymnasium id, module:Id, or file.py:ClassOrFactory.")
    parser.add_env_options("gymnasium")
    parser.add_json()
    arguments = parser.read(words)

    use_compilation_cache()
    from matinee.checkup import check as look_over

    with own_stdout(arguments.json):
        checkup = look_over(arguments.env, env_kwargs=arguments.env_kwargs, backend=arguments.backend)
    print(json.dumps(vars(checkup) | {"passed": checkup.passed}, default=str) if arguments.json else checkup)
    if failed := [name for name, problem in checkup.problems.items() if problem]:
        raise RunError(f"These checks failed: {', '.join(failed)}.")
