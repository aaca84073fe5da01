"""Reads examples from a table, from records in memory, or from the authors' folders."""

import json
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from PIL import Image

from centralized.defacto.evidence import Detect, Locator, Matcher
from centralized.defacto.photos import Photo
from centralized.defacto.variants import NO_ROOM, Example, Unusable, checked
from centralized.language.progress import shown
from centralized.language.rows import grid_of, lists_in
from fedlab.readers.files import in_order, is_visible, read_text
from fedlab.readers.records import first_column, texts_in
from fedlab.readers.tables.grids import Grid, plain
from fedlab.support.errors import InputError, listing

QUESTIONS = ("question", "problem", "prompt")
IMAGES = ("image", "image_path", "file_name")
_LONGEST_LIST = 1_000_000  # characters

Pending = tuple[object, str, Callable[[], Example]]  # its name, its place, and what reads it


def read_examples(
    data: Any,
    detector: Detect | str | None = None,
    matcher: Matcher | None = None,
    *,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> list[Example]:
    """Each row has `image`, `question` and `answer`, and perhaps `evidence` and `others` in pixels.
    The detector finds what is not given. Rows of no use are left out, with a warning.
    """
    if isinstance(data, list) and data and all(isinstance(each, Example) for each in data):
        return data
    if isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir():
        pending = list(_folders(Path(data).expanduser(), encoding))
    else:
        grid = grid_of(data, [text] if text else QUESTIONS, sheet, encoding)
        pending = list(_rows(grid, Locator(detector, matcher), text, label))
    examples, left, intact = [], defaultdict[str, list[object]](list), []
    for name, place, read in shown(pending, "Reading images", len(pending) > 1):
        try:
            examples.append(example := read())
        except Unusable as reason:
            left[str(reason)].append(name)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        else:
            if not example.can_be_masked:
                intact.append(name)
    notes = [
        f"{len(names):,} of {len(pending):,} examples are left out, since {why}: {listing(names)}."
        for why, names in left.items()
    ]
    if not examples:
        raise InputError(" ".join(["No example can be used.", *notes]))
    if intact:
        notes.append(
            f"{len(intact):,} of {len(pending):,} examples are only shown intact, since {NO_ROOM}: "
            f"{listing(intact)}."
        )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return examples


def images_in(grid: Grid) -> list[Any]:
    """A path starts from the file's folder. Parquet files of `datasets` hold the bytes."""
    column, found = first_column(grid, IMAGES), []
    for index, cell in enumerate(grid.columns[column]):
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path") or ""
        if isinstance(cell, str | os.PathLike):
            if not (name := os.fspath(cell).strip()):
                raise InputError(f"{grid.at(index, column)} should name an image.")
            cell = (grid.path.parent / Path(name.replace("\\", "/")).expanduser()).absolute()
        found.append(cell)
    return found


def _rows(grid: Grid, locate: Locator, text: str | None, label: str | None) -> Iterator[Pending]:
    questions = texts_in(grid, *[text] if text else QUESTIONS)
    answers = lists_in(grid, *[label] if label else ("answer", "answers"))
    images, photo_at, has_split = images_in(grid), cache(Photo.of), "split" in grid.columns

    def read(index: int) -> Example:
        image, question = images[index], questions[index].strip()
        photo = photo_at(image) if isinstance(image, Path) else Photo.of(image)
        evidence, others = (
            boxes_in(grid.columns[name][index] if name in grid.columns else "")
            for name in ("evidence", "others")
        )
        if not checked(evidence, photo.size):
            if (found := locate(photo.source, question, photo)).skipped:
                raise Unusable(found.skipped)
            evidence, others = found.evidence, found.others
        example = Example.of(photo, question, answers[index], evidence, others)
        return replace(example, split=plain(grid.columns["split"][index])) if has_split else example

    for index, row in enumerate(grid.rows):
        yield f"row {row}", f"{grid.path}, row {row}", partial(read, index)


def _folders(root: Path, encoding: str | None) -> Iterator[Pending]:
    names = {path.name for path in root.iterdir() if path.is_dir() and is_visible(path)}
    if not any((root / name / "question.txt").exists() for name in names):
        raise InputError(
            f"{root} should hold a folder for each example, with question.txt, answer.txt, "
            "sboxes.txt and an image called original. Or name a file of JSON lines."
        )
    for name in in_order(names):
        yield name, str(root / name), partial(_folder, root / name, encoding)


def _folder(folder: Path, encoding: str | None) -> Example:
    """Its own masked images are not used, since their masks differ in size."""
    question, answer, evidence = (
        read_text(folder / f"{name}.txt", encoding).strip()
        for name in ("question", "answer", "sboxes")
    )
    outside = folder / "outside_boxes.txt"
    others = boxes_in(read_text(outside, encoding) if outside.exists() else "")
    if "original" not in (images := images_by_name(folder)):
        raise InputError("There is no image called original.")
    return Example.of(images["original"], question, answer, boxes_in(evidence), others)


def images_by_name(folder: Path) -> dict[str, Path]:
    suffixes, files = Image.registered_extensions(), sorted(folder.absolute().iterdir())
    return {path.stem.lower(): path for path in files if path.suffix.lower() in suffixes}


def boxes_in(cell: Any) -> Any:
    """A text holds a list, or a box on each line, with spaces or commas between its numbers."""
    if not isinstance(cell, str):
        return [*cell] if hasattr(cell, "tolist") else cell
    lines = [line.strip() for line in cell.translate({40: "[", 41: "]"}).split("\n")]
    joined, apart = " ".join(lines), [line.strip("[], ") for line in lines if line]
    try:
        if len(cell) < _LONGEST_LIST:
            if re.fullmatch(r"\[\s*(\[.*)?\]", joined.strip()):
                return json.loads(joined)
            return [[float(word) for word in re.split(r"\s*,\s*|\s+", line)] for line in apart]
    except (ValueError, RecursionError):
        pass
    raise InputError(f"Boxes should be lists [x1, y1, x2, y2], not {cell[:60]!r}.")
