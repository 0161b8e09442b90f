"""What a job needs of the machine, worked out before anything is allocated."""

from matinee.algorithms.lanes import Lanes
from matinee.config.on_policy import Minibatched
from matinee.errors import UsageError
from matinee.replay.buffer import row_bytes
from matinee.runtime import devices
from matinee.runtime.devices import Device
from matinee.training.job import Job

MANY_ENVS = 512  # compiled environments, from which a GPU pays whatever the network
WORK_PER_PIXEL = 50  # about the multiplications that each pixel's value meets in the convolutions
# Multiplications in one pass, from which it pays to use:
WORTH_A_GPU = 1e7
WORTH_A_POOL = 1e7  # all the cores for each product,
WORTH_A_POOL_IN_LANES = 2e8  # the same where two cores are busy already,
WORTH_TWO_CORES = 4e7  # and a core for each lane, for all of a rollout's epochs


def work(job: Job, rows: int) -> int:
    """About the multiplications in a pass over so many observations."""
    return rows * (job.weights + WORK_PER_PIXEL * job.program.spaces.observations.num_pixels)


def memory(job: Job) -> dict[str, int]:
    """The bytes needed at the least, by the settings that decide them."""
    config, spaces = job.config, job.program.spaces
    observations, layers = spaces.observations, sum(config.hidden) + config.recurrent_size
    transition = row_bytes(spaces)
    return {
        "replay_size": job.program.capacity * transition,
        "hidden": 4 * 5 * job.weights,  # with gradients, and Adam's moments and step
        "num_envs × rollout_steps": config.rollout_size * (transition + 4 * (observations.size + layers)),
        "batch_size" if hasattr(config, "batch_size") else "num_envs or rollout_steps": (
            config.update_size * 4 * (observations.size + 2 * observations.num_pixels + 3 * layers)
        ),
    }


def check_memory(job: Job, device: Device) -> None:
    """Refuse what the system would answer by killing the process."""
    needs, available = memory(job), devices.memory(device)
    if sum(needs.values()) > available:
        raise UsageError(
            f"These settings need {sum(needs.values()) / 1e9:,.1f} GB of memory or more, and the "
            f"{'machine' if device.platform == 'cpu' else 'GPU'} has {available / 1e9:,.1f} GB. "
            f"Lower {max(needs, key=needs.__getitem__)}."
        )


def wants_gpu(job: Job, runs: int = 1) -> bool:
    """Whether a GPU is faster, for so many runs at once."""
    many = job.is_compiled and runs * job.config.rollout_shape[1] >= MANY_ENVS
    return many or runs * work(job, job.config.update_size) >= WORTH_A_GPU


def wants_two_cores(job: Job) -> bool:
    """Whether, on a CPU, its lanes should each have a thread. This never depends on the machine."""
    config, learner = job.config, job.program.algorithm(job.config, job.program.spaces)
    # A subclass with a `learn` of its own must have it called.
    if not (
        isinstance(learner, Lanes) and learner.has_lanes and learner.learn.__module__.startswith("matinee.")
    ):
        return False
    return (
        not isinstance(config, Minibatched)
        or work(job, config.epochs * config.rollout_size) >= WORTH_TWO_CORES
    )


def device_for(job: Job, turn: int = 0) -> Device:
    """Where the state lives and learning runs. Runs side by side take the devices in `turn`."""
    asked = job.options.device
    if gpus := (devices.gpus(asked) if asked == "gpu" or wants_gpu(job) else []):
        return gpus[turn % len(gpus)]
    in_lanes = wants_two_cores(job)
    all_cores = work(job, job.config.update_size) >= (WORTH_A_POOL_IN_LANES if in_lanes else WORTH_A_POOL)
    return devices.cpu(all_cores, turn, asynchronous=job.program.lags and not (job.is_compiled or in_lanes))
