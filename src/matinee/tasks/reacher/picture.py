"""Drawing the arm and its goal, seen from the front and above."""

import math

import numpy as np
from PIL import Image, ImageDraw

from matinee.tasks.reacher.arm import SHOULDER, elbow_and_hand
from matinee.tasks.reacher.geometry import Vector
from matinee.tasks.reacher.task import (
    HAND_RADIUS,
    ORBIT_HEIGHT,
    ORBIT_RADIUS,
    Reacher,
    ReacherState,
    goal_position,
)

SIZE = 400  # pixels
OVERSAMPLING = 2  # drawn larger and then shrunk, for smooth edges
SCALE = SIZE * OVERSAMPLING / 29  # pixels per unit of length
TILT = math.radians(30)


def _project(point: Vector) -> tuple[float, float]:
    x, y, z = map(float, point)
    middle = SIZE * OVERSAMPLING / 2
    return middle + SCALE * x, middle - SCALE * (y * math.cos(TILT) + z * math.sin(TILT))


def paint(task: Reacher, state: ReacherState) -> np.ndarray:
    """An RGB frame. The goal is bright green while the hand is in it."""
    image = Image.new("RGB", (SIZE * OVERSAMPLING,) * 2, (246, 246, 242))
    draw = ImageDraw.Draw(image, "RGBA")
    x, y = _project(Vector(0, ORBIT_HEIGHT, 0))
    wide, high = SCALE * ORBIT_RADIUS, SCALE * ORBIT_RADIUS * math.sin(TILT)
    draw.ellipse((x - wide, y - high, x + wide, y + high), outline=(200, 200, 200), width=OVERSAMPLING)

    (elbow, hand), goal = elbow_and_hand(state.arm), goal_position(state.goal_angle)
    draw.line([_project(point) for point in (SHOULDER, elbow, hand)], (95, 100, 110), round(SCALE), "curve")
    for point in (SHOULDER, elbow):
        draw.circle(_project(point), SCALE * 0.6, (50, 54, 62))
    draw.circle(_project(hand), SCALE * HAND_RADIUS, (40, 110, 220))
    green = (40, 200, 90, 130) if task.touches(hand, goal) else (70, 120, 85, 70)
    draw.circle(_project(goal), SCALE * task.goal_size / 2, green)
    return np.array(image.reduce(OVERSAMPLING))
