"""What the training loop needs from an algorithm."""

import abc
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from jax import Array
from jaxtyping import PyTree

from matinee.config.base import Config
from matinee.envs.rollout import Rollout as Rollout
from matinee.networks.agent import Networks
from matinee.networks.heads import draw_noise
from matinee.networks.inputs import Features
from matinee.networks.layers import Rng
from matinee.networks.normalizers import Normalizers
from matinee.spaces import Spaces

Metrics = dict[str, Array]
LOGGED = "logged"  # a metric that, where it is 0, keeps that rollout's diagnostics out of the log


class Context(NamedTuple):
    """What the loop hands to `learn` besides the rollout."""

    normalizers: Normalizers  # their `features(obs)` is what the networks read
    key: Array  # new for each rollout
    lr_scale: Array  # the schedule's factor on learning rates
    rescaled: Array | bool = False  # whether the rewards have just shrunk, and their scale starts again
    lane: Literal["actor", "critic"] | None = None  # in either, the other's weights stand still
    actor_scale: Array | None = None  # with `init` or `demos`: the share of each step that the actor takes


class HasNetworks(Protocol):
    @property
    def networks(self) -> Networks: ...


class Learner[ConfigT: Config, StateT: HasNetworks](abc.ABC):
    """An algorithm. `class Mine(Learner, config=MyConfig)` makes `train` use it for that config.

    Every method but `make_networks` is compiled, and there the config's floats are traced.
    """

    REGISTRY: ClassVar[dict[type, type[AnyLearner]]] = {}
    TOLERATES_LAG: ClassVar[bool] = False  # whether a rollout may come from the actor of one `learn` earlier
    USES_MASKS: ClassVar[bool] = False  # whether its networks obey the mask among their `Inputs`

    def __init_subclass__(cls, config: type[Config] | None = None) -> None:
        super().__init_subclass__()
        if config is not None:
            Learner.REGISTRY[config] = cls

    def __init__(self, config: ConfigT, spaces: Spaces, room: int = 0) -> None:
        self.config = config
        self.spaces = spaces
        self.room = room

    @classmethod
    def room_for(cls, config: ConfigT, spaces: Spaces) -> int:
        """How many transitions the state keeps. Compiled code sees this as `room`, and never the budget."""
        return 0

    @abc.abstractmethod
    def make_networks(self, rng: Rng) -> Networks:
        """Untrained networks, or a `UsageError` if the spaces do not suit the algorithm."""

    @abc.abstractmethod
    def init(self, networks: PyTree) -> StateT:
        """The state before any learning."""

    @abc.abstractmethod
    def actor(self, state: StateT) -> PyTree:
        """The small part of the state that `act` needs."""

    def initial_carry(self) -> PyTree:
        """What each of the N environments remembers at the start of an episode."""
        return ()

    def draw_noise(self, key: Array) -> PyTree:
        """All the randomness that `act` needs for one rollout, with the leading axes (T, N)."""
        return draw_noise(self.spaces.actions, key, self.config.rollout_shape)

    @abc.abstractmethod
    def act(
        self, actor: PyTree, carry: PyTree, features: Features, noise: PyTree
    ) -> tuple[Array, PyTree, PyTree]:
        """Choose for N environments. Returns the action, the next carry and extras for `learn`."""

    @abc.abstractmethod
    def learn(self, state: StateT, rollout: Rollout, context: Context) -> tuple[StateT, Metrics]:
        """The state after learning from a rollout, and diagnostics, each one number.

        On two cores, a built-in algorithm's steps are called one by one instead (lanes.py). Yours is called.
        """

    def with_values_times(self, state: StateT, factor: Array) -> StateT:
        """Called before `learn`. Where the reward scale has grown, the same values are smaller numbers."""
        return state

    def resumed(self, state: StateT, new_episodes: bool) -> StateT:
        """Mend a state read from a checkpoint, whose arrays were padded with zeros to today's `room`.

        With `new_episodes`, the episodes that were running are abandoned.
        """
        return state

    def running(self, state: StateT) -> PyTree:
        """The part of the state that belongs to the N unfinished episodes, such as their returns so far.

        With `actors`, each has its own episodes, so this part is swapped in before learning from it.
        It must start as zeros.
        """
        return ()

    def with_running(self, state: StateT, running: PyTree) -> StateT:
        """The state with what `running` gave put back."""
        return state


AnyLearner = Learner[Any, Any]
