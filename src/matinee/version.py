"""The versions of Matinee and of its files."""

from pathlib import Path

from matinee.errors import UsageError

__version__ = "0.2.0"
FORMAT_VERSION = 2


def refuse_newer(path: Path, version: object) -> None:
    if str(version).isdigit() and int(str(version)) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this Matinee reads up to {FORMAT_VERSION}. "
            "Upgrade Matinee."
        )
