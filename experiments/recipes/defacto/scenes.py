"""The planted task: four textures in the cells of a 2 by 2 grid. What colour has the one named?"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from centralized.defacto.photos import FILL
from centralized.defacto.presentation import Presentation
from centralized.defacto.variants import Example

SIDE, CELL = 16, 8
CELLS = [[x, y, x + CELL, y + CELL] for y in (0, CELL) for x in (0, CELL)]
COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}
_Y, _X = np.indices((CELL, CELL)) // 2 % 2
TEXTURES = {"rows": _Y, "columns": _X, "checks": _X ^ _Y, "dots": _X & _Y}
QUESTIONS = [f"What colour are the {name}?" for name in TEXTURES]
PRESENTATION = Presentation(frame=SIDE, instruction="")
_NOISE = 40  # of 255


@dataclass(frozen=True)
class Scenes:
    textures: Any  # [scenes, cells]
    colours: Any  # [scenes, cells], drawn apart, so that three do not tell the fourth
    asked: Any  # [scenes]: a texture
    pixels: Any  # [scenes, SIDE, SIDE, 3]

    @classmethod
    def draw(
        cls, count: int, rng: np.random.Generator, *, held_out: bool = False, absent: float = 0
    ) -> "Scenes":
        """Draw `count` scenes. One in five layouts of textures and colours is held out.

        In the share `absent` of the scenes, another texture replaces the one that is asked about.
        """
        spare, kinds = 10 * count + 200, len(TEXTURES)
        textures = rng.permuted(np.tile(np.arange(kinds), (spare, 1)), axis=1)
        colours = rng.integers(len(COLOURS), size=(spare, 4))
        asked = rng.integers(kinds, size=spare)
        is_gone = (textures == asked[:, None]) & (rng.random((spare, 1)) < absent)
        textures = (textures + is_gone * rng.integers(1, kinds, (spare, 1))) % kinds
        layouts = (len(COLOURS) * textures + colours) @ 16 ** np.arange(4)
        kept = np.flatnonzero((layouts * 2654435761 % 2**32 % 5 == 0) == held_out)[:count]
        textures, colours = textures[kept], colours[kept]
        patterns, paints = np.array([*TEXTURES.values()]), np.array([*COLOURS.values()])
        tiles = (255 - _NOISE) * patterns[textures][..., None] * paints[colours][:, :, None, None]
        tiles = tiles.astype(np.uint8) + rng.integers(_NOISE, size=tiles.shape, dtype=np.uint8)
        pixels = tiles.reshape(count, 2, 2, CELL, CELL, 3).swapaxes(2, 3)
        return cls(textures, colours, asked[kept], pixels.reshape(count, SIDE, SIDE, 3))

    def masked(self, cells: Any) -> Any:
        """Return the pixels with one cell of each scene masked. The cell -1 masks nothing."""
        y, x = np.indices((SIDE, SIDE)) // CELL
        return np.where(
            (2 * y + x == cells[:, None, None])[..., None], np.array(FILL, np.uint8), self.pixels
        )

    def examples(self) -> list[Example]:
        names, cells = list(COLOURS), (self.textures == self.asked[:, None]).argmax(1)
        return [
            Example.of(pixels, QUESTIONS[asked], names[colours[cell]], CELLS[cell], CELLS)
            for pixels, asked, colours, cell in zip(self.pixels, self.asked, self.colours, cells)
        ]
