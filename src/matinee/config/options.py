"""How a run is carried out and watched, as apart from what its algorithm does."""

import dataclasses
from typing import Literal

from matinee.config.settings import Settings, setting

Device = Literal["auto", "cpu", "gpu"]
SUCCESS = ("is_success", "success")  # keys of info. Either is logged unasked, under the first name.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    device: Device = setting(
        "auto", "Where to learn. auto takes a GPU if there is one and the work is large."
    )
    workers: int = setting(0, "Processes to spread slow environments over. 0: none.", low=0, high=1024)
    actors: int = setting(
        0,
        "Ray actors that each step num_envs environments, for off-policy learning. 0: none.",
        low=0,
        high=4096,
    )
    address: str | None = setting(
        None, "The Ray cluster for actors, or for a sweep's runs: HOST:PORT or auto. None: this machine."
    )
    log_info: tuple[str, ...] = setting(
        (), "Keys of info to log for each episode: its last value, or KEY:sum, :mean, :min or :max."
    )
    eval_every: int | None = setting(
        None, "Steps between evaluations, which keep the best policy.", low=1, high=10**15
    )
    eval_episodes: int = setting(10, "Episodes in each evaluation.", low=1, high=10**6)
    stop_at: float | None = setting(
        None, "Stop at this mean return: of an evaluation, or without those of the last 20 episodes."
    )
    checkpoint_every: float | None = setting(
        None,
        "Seconds between checkpoints. None: 10, or more if saving would take over 2% of the time.",
        low=0,
    )
    tensorboard: bool = setting(False, "Also write logs for TensorBoard into the run's folder.")

    @property
    def adds_success(self) -> bool:
        return not set(SUCCESS) & set(self.log_info)
