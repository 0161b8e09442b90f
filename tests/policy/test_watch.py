import sys
import types

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from PIL import Image, ImageSequence
from probes import LINE, TWO, CompiledCounter, Counter
from test_export import untrained

import matinee as mt
from matinee.cli.main import main
from matinee.policy import screens


class Lamp(Counter):
    """Its frame's red is 10 times the count. The sides are odd, which H.264 does not like."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, length=3, render_mode=None):
        super().__init__(length)
        self.render_mode = render_mode

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((21, 33, 3), [10 * self.count[0] % 250, 0, 0], np.uint8)
        return None


class PlainLamp(Lamp):
    def __init__(self):
        super().__init__()


def idle(obs):
    return 0


def frames(file):
    """The red and the milliseconds of each frame of a GIF."""
    with Image.open(file) as gif:
        return [
            (x.convert("RGB").getpixel((0, 0))[0], x.info["duration"]) for x in ImageSequence.Iterator(gif)
        ]


def lamps(mode):
    makers = [lambda: Lamp(3, "rgb_array"), lambda: Lamp(5, "rgb_array")]
    return gym.wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode))


@pytest.fixture
def gif(tmp_path):
    return tmp_path / "video.gif"


@pytest.fixture
def display(monkeypatch):
    """A window that nobody sees, and a clock that only sleeping moves. Gives each frame's time and red."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(screens, "INVISIBLE_DRIVERS", ())
    naps, shown = [], []

    def flip():
        shown.append((round(sum(naps), 6), pygame.display.get_surface().get_at((5, 5)).r))

    clock = types.SimpleNamespace(monotonic=lambda: sum(naps), sleep=lambda time: naps.append(time + 1e-9))
    monkeypatch.setattr(screens, "time", clock)
    monkeypatch.setattr(pygame.display, "flip", flip)
    return shown


@pytest.mark.parametrize("env", [Lamp, PlainLamp, Lamp(3, "rgb_array"), f"{__file__}:PlainLamp"])
def test_a_gif_holds_each_episode_from_its_first_frame_to_its_last(env, gif, capsys):
    assert mt.watch(idle, env, video=gif, episodes=2) == [3, 3]
    assert frames(gif) == [(0, 50), (10, 50), (20, 50), (30, 50)] * 2
    assert capsys.readouterr() == ("", "")


def test_a_vector_environment_shows_its_first_copy(gif):
    assert mt.watch(idle, lamps(gym.vector.AutoresetMode.NEXT_STEP), video=gif, episodes=2) == [4, 4]
    assert [red for red, _ in frames(gif)] == [0, 10, 20, 30] * 2


@pytest.mark.parametrize("fps", [30, 125])
def test_a_gif_keeps_time_with_frames_that_browsers_honour(fps, gif):
    mt.watch(idle, Lamp, video=gif, fps=fps, env_kwargs={"length": 149})
    durations = [duration for _, duration in frames(gif)]
    assert min(durations) >= 20
    assert sum(durations) == pytest.approx(150_000 / fps, abs=20)


def test_an_endless_episode_is_cut_and_a_full_gif_ends(gif, monkeypatch):
    with pytest.warns(UserWarning, match="cut at 7 steps"):
        assert mt.watch(idle, lambda: Lamp(-1), video=gif, max_steps=7) == [7]
    assert len(frames(gif)) == 8
    monkeypatch.setattr(screens, "GIF_PIXELS", 6 * 21 * 33)
    with pytest.warns(UserWarning, match="GIF is full"):
        assert mt.watch(idle, Lamp, video=gif, episodes=5) == [3]
    assert len(frames(gif)) == 6


@pytest.mark.filterwarnings("ignore:os.fork")  # from the reader
def test_an_mp4_holds_every_frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mt.watch(idle, Lamp, video="-a: b.MP4", env_kwargs={"length": 20})
    description, *pictures = imageio_ffmpeg.read_frames(str(tmp_path / "-a: b.MP4"))
    assert (description["size"], description["fps"]) == ((34, 22), 20)
    reds = [np.frombuffer(picture, np.uint8).reshape(22, 34, 3)[8, 8, 0] for picture in pictures]
    np.testing.assert_allclose(reds, np.arange(0, 210, 10), atol=8)


def test_an_mp4_that_ffmpeg_fails_to_write_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(imageio_ffmpeg, "get_ffmpeg_exe", lambda: sys.executable)  # which refuses the options
    with pytest.raises(mt.RunError, match="ffmpeg could not write"):
        mt.watch(idle, Lamp, video=tmp_path / "video.mp4", episodes=50)
    assert not [*tmp_path.iterdir()]


class Text(Lamp):
    def render(self):
        return "#..#"


class Broken(Lamp):
    def render(self):
        return np.zeros((4, 4, 3), np.uint8) if self.count[0] < 2 else 1 / 0


@pytest.mark.parametrize("name", ["video.gif", "video.mp4"])
@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        (Counter, mt.UsageError, "Counter cannot be watched: it has no render"),
        (CompiledCounter, mt.UsageError, "compiled environment has no render"),
        (Lamp(), mt.UsageError, r"render\(\) gave None. With render_mode='rgb_array'"),
        (Text, mt.UsageError, r"render\(\) gave '#..#'"),
        (Broken, mt.EnvError, "failed to render. ZeroDivisionError"),
        ("Cartpole-v1", mt.UsageError, "Did you mean 'CartPole-v1'"),
        ("unity:build", mt.UsageError, "draws its own window"),
    ],
)
def test_a_failure_is_one_message_and_leaves_the_old_video(env, error, message, name, tmp_path):
    (file := tmp_path / name).write_text("the last video")
    with pytest.raises(error, match=message):
        mt.watch(idle, env, video=file)
    assert [*tmp_path.iterdir()] == [file]
    assert file.read_text() == "the last video"


def test_only_a_video_is_replaced(tmp_path):
    with pytest.raises(mt.UsageError, match=r"must end in \.gif or \.mp4"):
        mt.watch(idle, Lamp, video=tmp_path / "notes.txt")


def test_the_window_runs_in_real_time(display):
    assert mt.watch(idle, Lamp) == [3]
    assert display == [(0, 0), (0.05, 10), (0.1, 20), (0.15, 30)]
    assert not pygame.display.get_init()


def test_closing_the_window_keeps_the_finished_episodes(display):
    def closing(obs):
        if len(display) == 6:
            pygame.event.post(pygame.event.Event(pygame.QUIT))
        return 0

    assert mt.watch(closing, Lamp, episodes=100) == [3]
    assert len(display) == 6


def test_no_display_suggests_a_video(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with pytest.raises(mt.UsageError, match=r"no display.*--video"):
        mt.watch(idle, Lamp)


def test_an_environment_with_its_own_window_is_just_played(monkeypatch):
    made = []
    unity = types.SimpleNamespace(UnityVectorEnv=lambda *path, **kwargs: made.append(kwargs) or Counter())
    monkeypatch.setitem(sys.modules, "matinee.envs.unity.vector_env", unity)
    assert mt.watch(idle, "unity:build", env_kwargs={"realtime": False}) == [3]
    assert made == [{"graphics": True, "realtime": False}]
    assert mt.watch(idle, Lamp, env_kwargs={"render_mode": "human"}) == [3]


class Fussy(Lamp):
    """Allows the even actions and the odd ones in turn, and notes what it is given."""

    def __init__(self):
        super().__init__(20, "rgb_array")
        self.action_space, self.taken = gym.spaces.Discrete(6), []

    def action_masks(self):
        return np.arange(6) % 2 == self.count[0] % 2

    def step(self, action):
        self.taken.append(int(action))
        return super().step(action)


def test_masks_and_memory_reach_the_policy(gif):
    env, memory, expected = Fussy(), None, []
    policy = untrained(mt.PPO(network="gru"), LINE, env.action_space, masked=True)
    for count in range(20):
        action, memory = policy.step([count], memory, mask=np.arange(6) % 2 == count % 2)
        expected.append(action)
    mt.watch(policy, env, video=gif, episodes=2)
    assert env.taken == expected * 2


def test_the_command_records_a_saved_policy(tmp_path, gif, capsys):
    untrained(mt.PPO(), LINE, TWO).save(tmp_path / "policy.safetensors")
    words = ["watch", str(tmp_path), "--env", f"{__file__}:Lamp", "--episodes", "2", "--video", str(gif)]
    assert main([*words, "--fps", "10", "--env-kwargs", '{"length": 2}']) == 0
    assert "Episode 2: return 2 in 2 steps" in capsys.readouterr().out
    assert frames(gif) == [(0, 100), (10, 100), (20, 100)] * 2


@pytest.mark.filterwarnings("ignore:.*did not end")
@pytest.mark.parametrize(
    ("env", "action", "size"),
    [
        ("CartPole-v1", 1, (600, 400)),
        pytest.param("matinee/Reacher-v0", np.ones(4), (400, 400), marks=pytest.mark.slow),
    ],
)
def test_registered_environments_are_drawn_moving(env, action, size, gif):
    mt.watch(lambda obs: action, env, video=gif, max_steps=5)
    with Image.open(gif) as video:
        assert video.size == size
        assert video.n_frames >= 4
