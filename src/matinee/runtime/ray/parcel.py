"""What a Ray worker needs of this process before it can unpickle its work, with no shared file system."""

import contextlib
import dataclasses
import hashlib
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import cloudpickle
import gymnasium as gym
import jax

from matinee.envs import naming
from matinee.errors import UsageError, import_extra
from matinee.runtime import cache_folder, devices
from matinee.runtime.processes import pack
from matinee.runtime.ray import cluster
from matinee.runtime.ray.user_code import UserCode
from matinee.version import __version__

DIGEST = "MATINEE_PARCEL"

_unpacked: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Parcel:
    files: dict[Path, bytes]
    roots: list[Path]
    named: dict[str, Path]
    specs: bytes  # pickled, as they may need the files
    folder: Path | None  # the current one
    settings: dict[str, object]  # JAX's
    node: str
    version: str

    @classmethod
    def of(cls, thing: object) -> Self:
        code, context = UserCode(thing), import_extra("ray", "ray").get_runtime_context()
        specs = pack("The environment's registration", code.specs)
        settings = {name: jax.config.values[name] for name in devices.SHARED_SETTINGS}
        rest = settings, context.get_node_id(), __version__
        if context.runtime_env.get("working_dir"):  # the user has had Ray send a whole folder
            return cls({}, [], {}, specs, None, *rest)
        return cls(code.files, code.roots, code.named, specs, Path.cwd(), *rest)

    def runtime_env(self, gpu: bool) -> dict[str, object]:
        """Ray reuses a process only within one runtime environment, so none runs an older copy of a file."""
        contents = repr((self.files, self.roots, self.named, self.folder, self.settings))
        variables = {DIGEST: hashlib.sha256(contents.encode()).hexdigest()}
        variables |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if gpu else {"JAX_PLATFORMS": "cpu"}
        variables[cache_folder.VARIABLE] = os.environ.get(cache_folder.VARIABLE, "")
        return {"env_vars": variables}

    def unpack(self) -> None:
        if self.version != __version__:
            raise UsageError(f"A node has Matinee {__version__}, and this machine has {self.version}.")
        if os.environ[DIGEST] not in _unpacked:
            for name, value in self.settings.items():
                jax.config.update(name, value)
            self._place_files()
            _unpacked.add(os.environ[DIGEST])
        gym.registry.update(cloudpickle.loads(self.specs))

    def _place_files(self) -> None:
        """Where a node has the same files, they serve in place, with whatever data lies beside them."""
        with contextlib.suppress(OSError):
            os.chdir(self.folder or ".")
        in_place = all(_holds(path, content) for path, content in self.files.items())
        copy = None if in_place else Path(tempfile.mkdtemp(prefix="code-", dir=cluster.session_folder()))

        def here(path: Path) -> Path:
            return copy / path.relative_to(path.anchor) if copy else path

        for path, content in self.files.items() if copy else ():
            here(path).parent.mkdir(parents=True, exist_ok=True)
            here(path).write_bytes(content)
        sys.path[:0] = [str(here(root)) for root in self.roots]
        naming.COPIES.update({file: here(path) for file, path in self.named.items()})


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False


@contextlib.contextmanager
def kept_warnings() -> Iterator[list[str]]:
    """A list that afterwards holds what was warned of, for the user's own process to repeat."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", ".*Overriding environment")  # a module registers what a parcel did
        yield messages
    messages += [str(each.message) for each in caught]
