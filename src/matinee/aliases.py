"""Names for the types whose contents only an environment or a file decides."""

from typing import Any

import gymnasium as gym

GymEnv = gym.Env[Any, Any]
GymVectorEnv = gym.vector.VectorEnv[Any, Any, Any]
GymWrapper = gym.Wrapper[Any, Any, Any, Any]
Space = gym.Space[Any]
Info = dict[str, Any]  # what an environment returns beside an observation
Json = dict[str, Any]  # a table as a JSON or a TOML file holds it
