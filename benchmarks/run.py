"""Time Matinee beside its peers, one process at a time, and print the table for docs/speed.md.

    python benchmarks/run.py [WORKLOAD ...] [--repeats 3]

The first run installs the peers into benchmarks/.peers, apart from the project. Run nothing else meanwhile.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from workloads import WORKLOADS

HERE = Path(__file__).parent
SB3 = ["torch==2.13.0", "stable-baselines3==2.9.*", "sbx-rl==0.28.*", "gymnasium[mujoco]"]
REJAX = ["rejax==0.1.3", "gymnax<1"]
NAMES = {"matinee": "Matinee", "sb3": "SB3", "sbx": "SBX", "rejax": "Rejax"}


def peer_python(folder, packages):
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    if not stamp.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(" ".join(packages))
    return python


def commands(side, name, peers):
    """The ways to run one side, of which the fastest counts."""
    if side == "matinee":
        return [[sys.executable, HERE / "side_matinee.py", name]]
    if side == "rejax":
        return [[peer_python(peers / "rejax", REJAX), HERE / "side_rejax.py", name]]
    start = [peer_python(peers / "sb3", SB3), HERE / "side_sb3.py", name, side]
    return [[*start, threads] for threads in "12"] if side == "sb3" else [start]


def rate(command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])["rate"]


def row(name, repeats, peers, all_peers):
    workload = WORKLOADS[name]
    target, rival = workload.target
    sides = list(workload.steps) if all_peers else ["matinee", rival]
    # The sides take turns, so that a slow spell of the machine falls on all of them.
    turns = [{side: max(map(rate, commands(side, name, peers))) for side in sides} for _ in range(repeats)]
    rates = {side: sorted(turn[side] for turn in turns) for side in sides}
    medians = {side: statistics.median(rates[side]) for side in sides}
    cells = {side: f"{medians[side]:,.0f} ({rates[side][0]:,.0f}–{rates[side][-1]:,.0f})" for side in sides}
    others = ", ".join(f"{NAMES[side]} {cells[side]}" for side in sides[1:])
    ratio = medians["matinee"] / medians[rival]
    verdict = f"{target}×" + ("" if ratio >= target else ", missed")
    columns = [name, workload.title, cells["matinee"], others, f"**{ratio:.2f}×** {NAMES[rival]}", verdict]
    return f"| {' | '.join(columns)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {' '.join(WORKLOADS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--all-peers", action="store_true", help="also time the peers that set no target")
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", help="where the peers are installed")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    print("| | Workload | Matinee | Peers | Ratio | Target |\n|---|---|---|---|---|---|")
    for name in arguments.workloads or WORKLOADS:
        print(row(name, arguments.repeats, arguments.peers, arguments.all_peers), flush=True)


if __name__ == "__main__":
    main()
