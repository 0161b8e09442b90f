"""Where frames go: a window, a notebook or a video. Each is a context that gives a function to show one."""

import contextlib
import itertools
import os
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

from PIL.Image import Image

from matinee.errors import RunError, UsageError, import_extra
from matinee.runtime import notebook
from matinee.storage.files import make_folder, replacing

Show = Callable[[Image], None]

INVISIBLE_DRIVERS = ("dummy", "offscreen")  # what SDL falls back on where there is no display
SMALLEST_WINDOW = 400  # pixels; smaller frames are enlarged
GIF_PIXELS, GIF_SECONDS = 250_000_000, 300  # Pillow holds all frames in memory until it writes them
SHORTEST_GIF_FRAME = 2  # hundredths of a second; browsers slow shorter frames down to 10


class Ended(Exception):
    """The window was closed, or the GIF is full."""


@contextlib.contextmanager
def window(title: str, fps: float) -> Iterator[Show]:
    """Each frame stays for 1 / fps seconds, which include the time that the next one takes to compute."""
    pygame = import_extra("pygame", "video")
    with contextlib.suppress(pygame.error):
        pygame.display.init()
    surface, due = None, 0.0

    def wait() -> None:
        while True:
            for event in pygame.event.get():
                is_escape = event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
                if event.type == pygame.QUIT or is_escape:
                    raise Ended
            if (left := due - time.monotonic()) <= 0:
                return
            time.sleep(min(left, 0.02))

    def show(frame: Image) -> None:
        nonlocal surface, due
        if surface is None:
            zoom = max(1, SMALLEST_WINDOW // max(frame.size))
            pygame.display.set_caption(title)
            surface = pygame.display.set_mode((zoom * frame.width, zoom * frame.height), pygame.RESIZABLE)
        due = max(due, time.monotonic())  # a late frame does not make the next ones hurry
        wait()
        due += 1 / fps
        picture = pygame.image.frombytes(frame.tobytes(), frame.size, "RGB")
        place = picture.get_rect().fit(surface.get_rect())
        surface.fill("black")
        surface.blit(pygame.transform.scale(picture, place.size), place)
        pygame.display.flip()

    try:
        if not pygame.display.get_init() or pygame.display.get_driver() in INVISIBLE_DRIVERS:
            raise UsageError(
                "There is no display to open a window on. Record a video, with --video FILE.gif or video=."
            )
        if pygame.display.get_driver() == "x11":
            # SDL would draw through OpenGL, and take the context away from a simulator such as MuJoCo.
            os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
        yield show
        with contextlib.suppress(Ended):
            wait()  # for the last frame to be seen
    finally:
        pygame.display.quit()


@contextlib.contextmanager
def below_the_cell(fps: float) -> Iterator[Show]:
    """In a notebook, a GIF that plays once it is complete."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "play.gif")
        with _gif(file, fps) as show:
            yield show
        notebook.Output().show(notebook.image_tag(file.read_bytes(), "gif"))


@contextlib.contextmanager
def video(path: Path, fps: float) -> Iterator[Show]:
    """The file appears when the video is complete."""
    make_folder(path.parent)
    with replacing(path) as file, RECORDERS[path.suffix.lower()](file, fps) as show:
        yield show


@contextlib.contextmanager
def _gif(file: Path, fps: float) -> Iterator[Show]:
    frames: list[Image] = []
    starts: list[int] = []  # in hundredths of a second. Rounding these, and not the durations, keeps time.
    shown = 0

    def show(frame: Image) -> None:
        nonlocal shown
        capacity = GIF_PIXELS // (frame.width * frame.height)
        if frames and (shown / fps >= GIF_SECONDS or len(frames) >= capacity):
            message = f"The GIF is full, and ends after {shown:,} frames. An MP4 has no limit."
            warnings.warn(message, stacklevel=1)
            raise Ended
        start, shown = round(100 * shown / fps), shown + 1
        if not starts or start - starts[-1] >= SHORTEST_GIF_FRAME:
            frames.append(frame.quantize())
            starts.append(start)

    yield show
    end = max(round(100 * shown / fps), starts[-1] + SHORTEST_GIF_FRAME)
    milliseconds = [10 * (later - start) for start, later in itertools.pairwise([*starts, end])]
    handed_over = (frames.pop(0) for _ in range(len(frames)))  # as Pillow keeps a copy of each
    first = next(handed_over)
    first.save(file, "GIF", save_all=True, append_images=handed_over, duration=milliseconds, loop=0)


@contextlib.contextmanager
def _mp4(file: Path, fps: float) -> Iterator[Show]:
    # imageio-ffmpeg's own writer ignores the exit status, and forks in a way that JAX warns of.
    program = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()
    reading = f"-loglevel error -y -f image2pipe -codec ppm -framerate {fps} -i -"
    writing = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -codec libx264 -pix_fmt yuv420p"  # H.264 needs even sides
    command = [program, *reading.split(), *writing.split(), str(file.absolute())]
    with contextlib.suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg:
        pipe = cast(IO[bytes], ffmpeg.stdin)
        try:
            yield lambda frame: frame.save(pipe, "PPM")
        except BaseException:
            ffmpeg.kill()
            with contextlib.suppress(BrokenPipeError):
                pipe.close()
            raise
    if ffmpeg.returncode:
        raise RunError(f"ffmpeg could not write {file.name}. Is the disk full?")


RECORDERS = {".gif": _gif, ".mp4": _mp4}
