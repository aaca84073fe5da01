"""Questions with the scenes that they are about: the user's, or rendered rooms."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from centralized.keyvt import read_scene
from centralized.keyvt.views import evenly
from centralized.language.rows import QUESTIONS, lists_in
from centralized.language.statements import states_one
from experiments.recipes.keyvt.rooms import room
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count, Encoding, Section
from fedlab.jobs.recipes.notes import noting_warnings
from fedlab.readers.image_files import opened
from fedlab.readers.records import read_records, texts_in
from fedlab.support.errors import InputError

_ROOM_VIEWS, _ANY_SCENE = 20, "What is this?"
_ANSWERS = ("answers", "answer")


class DataKeys(Section):
    path: OwnFile = None
    question: str | None = None
    questions_file: OwnFile = None
    text: str | None = None
    label: str | None = None
    sheet: str | None = None
    encoding: Encoding = None
    frames: Count = 64
    rooms: Count = 1


@dataclass(frozen=True, eq=False)
class Question:
    scene: str
    images: list[Any]
    poses: Any
    text: str
    answers: list[str]  # any of which is right

    def is_right(self, given: str) -> bool:
        """Return whether the reply commits to one of the answers, and offers no other."""
        return states_one(self.text, given, self.answers, loose=True)

    def holds_answer(self, given: str) -> bool:
        """The judge of runs with protocol 1: whether it holds an answer as whole words."""
        return any(_words(each) in _words(given) for each in self.answers)


def _words(text: str) -> str:
    return " ".join(
        ["", *re.findall(r"(?:(?<!\w)-(?=\d))?(?:\d+(?:[.,/]\d+)+|[^\W_]+)", text.casefold()), ""]
    )


def read_questions(keys: DataKeys, rng: np.random.Generator, notes: list[str]) -> list[Question]:
    if keys.question and keys.questions_file:
        raise InputError("Give data.question or data.questions_file, not both.")
    if (keys.text or keys.label) and not keys.questions_file:
        raise InputError("data.text and data.label name columns of data.questions_file.")
    if not keys.path:
        if keys.question or keys.questions_file:
            raise InputError("A question needs data.path, the folder of its scene.")
        rooms = (room(rng, min(_ROOM_VIEWS, keys.frames)) for _ in range(keys.rooms))
        return [
            Question(f"room {n}", images, poses, f"What word is on the {colour} sign?", [word])
            for n, (images, poses, words) in enumerate(rooms, 1)
            for colour, word in words.items()
        ]
    rows = _rows(keys, notes) if keys.questions_file else [("", keys.question or _ANY_SCENE, [])]
    root, names = Path(keys.path), dict.fromkeys(name for name, *_ in rows)
    scenes = {name: _frames(root / name, keys, notes) for name in names}
    return [Question((root / name).name, *scenes[name], text, own) for name, text, own in rows]


def _rows(keys: DataKeys, notes: list[str]) -> list[tuple[str, str, list[str]]]:
    names = [keys.text] if keys.text else QUESTIONS
    grid = read_records(Path(str(keys.questions_file)), names, keys.sheet, keys.encoding)
    notes += grid.notes
    texts, has = texts_in(grid, *names), grid.columns.keys()
    scenes = (
        texts_in(grid, "scene", "scene_id") if has & {"scene", "scene_id"} else [""] * len(texts)
    )
    answers: Any = [[]] * len(texts)
    if keys.label or has & set(_ANSWERS):
        answers = lists_in(grid, *([keys.label] if keys.label else _ANSWERS))
    else:
        notes.append("There is no column answer, so no accuracy. data.label names another.")
    for row, own in zip(grid.rows, answers):
        if not all(_words(each).strip() for each in own):
            raise InputError(f"{grid.path}, row {row}: an answer has no letter or digit.")
    return list(zip(map(str.strip, scenes), map(str.strip, texts), answers))


def _frames(folder: Path, keys: DataKeys, notes: list[str]) -> tuple[list[Path], Any]:
    most = keys.frames
    with noting_warnings(notes, f"{folder.name}: "):
        scene = read_scene(folder, keys.encoding)
    if len(chosen := evenly(len(scene.images), most)) < len(scene.images):
        notes.append(f"{folder.name}: {most} of {len(scene.images):,} views. See data.frames.")
    images = [scene.images[n] for n in chosen]
    for image in images:
        opened(image)  # a damaged one is found before the work
    return images, scene.poses[chosen]
