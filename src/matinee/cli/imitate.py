"""`matinee imitate`."""

from argparse import Namespace

import matinee as mt
from matinee.cli.flags import Parser
from matinee.config.settings import STEP_LIMIT, settings_of

NETWORK_SETTINGS = ("hidden", "activation", "network", "frames")


def declare(parser: Parser) -> None:
    parser.add("demos", "A Minari dataset's id or folder, or a function as file.py:name.", "DEMOS")
    parser.add("--env", "The environment, which a function needs to play in.")
    parser.add("--out", "The folder to write.", "DIR", required=True)
    parser.add_number(
        "--steps", "How many a function is asked about. Default: 20,000.", STEP_LIMIT, default=20_000
    )
    parser.add_seed(0)
    parser.add_env_kwargs()
    parser.add_backend("auto")
    parser.add_settings("the clone's network", {name: settings_of(mt.PPO)[name] for name in NETWORK_SETTINGS})


def imitate(arguments: Namespace) -> None:
    """Clone a controller or a log, with no reinforcement learning."""
    from matinee.imitating import USUAL_CONFIG

    options = {name: getattr(arguments, name) for name in ("steps", "seed", "out", "env_kwargs", "backend")}
    config = USUAL_CONFIG.replace(**arguments.settings)
    mt.imitate(arguments.demos, arguments.env, config=config, wrappers=arguments.wrapper, **options)
    print(f"Saved the clone in {arguments.out}")
