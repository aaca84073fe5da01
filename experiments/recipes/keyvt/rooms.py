"""A rendered room with coloured signs on its walls, so that answers are known."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_COLOURS = {
    "red": (215, 35, 35),
    "green": (30, 150, 50),
    "blue": (35, 70, 215),
    "yellow": (245, 220, 30),
    "black": (15, 15, 15),
    "purple": (135, 40, 170),
}
_WORDS = ("APPLE", "BREAD", "CLOUD", "EAGLE", "HORSE", "LEMON", "MUSIC", "OCEAN", "PIANO", "TIGER")
_HALF_WIDTH, _HEIGHT, _EYES = 2, 2.5, 1.4  # metres
_PER_METRE, _SIDE, _FOCAL = 128, 384, 1.6  # pixels, pixels, half-widths of an image


def room(rng: np.random.Generator, views: int) -> tuple[list[Image.Image], Any, dict[str, str]]:
    """The views of one walk around it, their poses, and the word on the sign of each colour."""
    words = dict(zip(_COLOURS, rng.choice(_WORDS, len(_COLOURS), replace=False).tolist()))
    walls = _walls(words, rng)
    # The camera turns at an uneven pace, as a person's does.
    paces = np.repeat(rng.uniform(0.4, 1.6, views), 4)[:views]
    yaws = rng.uniform(0, 2 * np.pi) + 2 * np.pi * np.cumsum(paces) / paces.sum()
    poses = np.array([_pose(yaw) for yaw in yaws])
    return [_render(walls, pose) for pose in poses], poses, words


def _walls(words: dict[str, str], rng: np.random.Generator) -> Any:
    """All four side by side, with two places for a sign on each."""
    wall = 2 * _HALF_WIDTH * _PER_METRE
    sheet = Image.new("RGB", (4 * wall, int(_HEIGHT * _PER_METRE)), (222, 216, 204))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(36)
    for place, (colour, word) in zip(rng.permutation(8), words.items()):
        x, y = (place // 2 + (0.3, 0.7)[place % 2]) * wall, rng.uniform(0.35, 0.55) * sheet.height
        pen.rectangle((x - 78, y - 42, x + 78, y + 42), _COLOURS[colour])
        pen.text((x, y), word, "black" if colour == "yellow" else "white", font, "mm")
    return np.asarray(sheet)


def _pose(yaw: float) -> Any:
    """The world's y points down, as a camera's does."""
    sin, cos = np.sin(yaw), np.cos(yaw)
    turn = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    return np.c_[turn, -turn @ (-0.3 * turn[2])]


def _render(walls: Any, pose: Any) -> Image.Image:
    x, y = np.meshgrid(*[np.linspace(-1, 1, _SIDE)] * 2)
    rays = np.stack([x, y, np.full_like(x, _FOCAL)], -1) @ pose[:, :3]
    centre, high = -pose[:, :3].T @ pose[:, 3], np.array([_HALF_WIDTH, _EYES, _HALF_WIDTH])
    low = np.array([-_HALF_WIDTH, _EYES - _HEIGHT, -_HALF_WIDTH])
    with np.errstate(divide="ignore"):
        reach = np.abs((np.where(rays > 0, high, low) - centre) / rays)
    axis = reach.argmin(-1)
    x, y, z = np.moveaxis(centre + rays * reach.min(-1, keepdims=True), -1, 0)
    wall = np.where(axis == 2, np.where(z > 0, 0, 2), np.where(x > 0, 1, 3))
    along = np.choose(wall, [x, -z, -x, z]) + (2 * wall + 1) * _HALF_WIDTH
    rows, columns = ((each * _PER_METRE).astype(int) for each in (y - low[1], along))
    pixels = walls[rows.clip(0, len(walls) - 1), columns.clip(0, walls.shape[1] - 1)]
    pixels = pixels * (1 - 0.08 * (wall % 2))[..., None]
    tiles = 120 + 45 * ((np.floor(2 * x) + np.floor(2 * z)) % 2)
    pixels[axis == 1] = np.where(y > 0, tiles, 245)[axis == 1, None]
    return Image.fromarray(pixels.astype(np.uint8))
