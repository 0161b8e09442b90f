"""`python killing.py PATTERN WORDS...` is `matinee WORDS...`, killed in the middle of one of its runs.

It dies in the first run whose folder matches, as soon as that has a checkpoint, however fast the machine is.
"""

import functools
import os
import signal
import subprocess
import sys

from matinee.cli.main import main
from matinee.training.progress import Progress


def killed_in(pattern, *words):
    assert subprocess.run([sys.executable, __file__, pattern, *words]).returncode == -signal.SIGKILL


def die_on_cue(job, run):
    if job.out.match(sys.argv[1]) and (job.out / "checkpoint.safetensors").exists():
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    Progress.watch = lambda display, job: functools.partial(die_on_cue, job)
    main([*sys.argv[2:], "--checkpoint-every", "0"])
