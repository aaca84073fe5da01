"""Folders of posed images, as ScanNet, COLMAP and Middlebury write them."""

import os
import re
import struct
import unicodedata
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from centralized.keyvt.views import Array, is_rigid
from fedlab.readers.files import is_visible, read_text, require_path
from fedlab.readers.image_files import SUFFIXES
from fedlab.support.errors import InputError, listing

Posed = list[tuple[Path, Array]]  # each image with [R t], from the world to its camera
_COLMAP_FOLDERS = ("", "sparse", "sparse/0")
_COLMAP_IMAGE, _COLMAP_POINT_BYTES = struct.Struct("<I7dI"), 24


@dataclass(frozen=True, eq=False)
class Scene:
    images: list[Path]  # in the order of their names, with numbers by value
    poses: Array  # [views, 3, 4], from the world to each camera


def read_scene(folder: str | os.PathLike[str], encoding: str | None = None) -> Scene:
    """It warns of images that it leaves out for want of a pose."""
    require_path(root := Path(folder).expanduser())
    if not root.is_dir():
        raise InputError(f"{root} should be the folder of a scene.")
    posed = _middlebury(root, encoding) or _colmap(root, encoding) or _scannet(root, encoding)
    if not posed:
        raise InputError(
            f"{root} has no posed images. It should hold *_par.txt (Middlebury), images/ and "
            "sparse/0/images.bin or .txt (COLMAP), or color/ and pose/ (ScanNet)."
        )
    if missing := [image for image, _ in posed if not image.is_file()]:
        raise InputError(f"There are poses for images that are missing: {listing(missing, 3)}.")
    for image, pose in posed:
        if np.isfinite(pose).all() and not is_rigid(pose[None])[0]:
            raise InputError(f"The pose of {image} is not a rotation and a translation.")
    found = {image: pose[:3] for image, pose in posed if np.isfinite(pose).all()}
    if not found:
        raise InputError(f"No pose in {root} is finite.")
    neighbours = {image for parent in {each.parent for each in found} for image in _images(parent)}
    if unposed := sorted(neighbours - set(found), key=_natural):
        names = listing((image.name for image in unposed), 4)
        warnings.warn(f"Images without a finite pose are left out: {names}.", stacklevel=2)
    images = sorted(found, key=_natural)
    return Scene(images, np.array([found[image] for image in images]))


def _natural(path: Path) -> list[Any]:
    return [int(p) if n % 2 else p for n, p in enumerate(re.split(r"([0-9]+)", str(path).lower()))]


def _images(folder: Path) -> list[Path]:
    files = filter(is_visible, folder.glob("*"))
    found = [f for f in files if f.suffix.lower() in SUFFIXES and ".depth." not in f.name]
    photographs = {f.stem for f in found if f.suffix.lower() in (".jpg", ".jpeg")}
    # A PNG beside a JPEG of its name is that view's depth.
    return [f for f in found if f.suffix.lower() != ".png" or f.stem not in photographs]


def _lines(path: Path, encoding: str | None) -> list[tuple[int, str]]:
    lines = enumerate(map(str.strip, read_text(path, encoding).rstrip("\x1a").split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def _numbers(words: list[str], count: int, where: str) -> Array:
    try:
        # -1.#INF is how a program built on Windows prints a lost pose.
        return np.array([np.nan if "#IN" in w else float(w) for w in words]).reshape(count)
    except ValueError:
        raise InputError(f"{where} should hold {count} numbers, with decimal points.") from None


def _named(folder: Path, name: str) -> Path:
    """A file that a list names, perhaps from another system."""
    name = name.replace("\\", "/")
    spellings = [folder / name, *(folder / unicodedata.normalize(f, name) for f in ("NFC", "NFD"))]
    return next((path for path in spellings if path.is_file()), spellings[0])


def _middlebury(root: Path, encoding: str | None) -> Posed:
    """A count, and then a line for each image: its name, K, R and t."""
    lists = sorted(filter(is_visible, root.glob("*_par.txt")))
    if len(lists) > 1:
        raise InputError(f"{root} has several lists of cameras: {listing(f.name for f in lists)}.")
    lines, found = _lines(lists[0], encoding) if lists else [], Posed()
    count = int(lines.pop(0)[1]) if lines and lines[0][1].isdecimal() else len(lines)
    for number, line in lines:
        name, *words = line.rsplit(maxsplit=21)
        values = _numbers(words, 21, f"After its name, {lists[0]}, line {number}")
        found.append((_named(root, name), np.c_[values[9:18].reshape(3, 3), values[18:]]))
    if count != len(found):
        raise InputError(f"{lists[0]} announces {count} images, and lists {len(found)}.")
    return found


def _colmap(root: Path, encoding: str | None) -> Posed:
    from scipy.spatial.transform import Rotation

    places = (root / each / f"images.{kind}" for each in _COLMAP_FOLDERS for kind in ("bin", "txt"))
    if not (path := next(filter(Path.is_file, places), None)):
        return []
    folder, found = root / "images" if (root / "images").is_dir() else root, Posed()
    listed = _binary(path) if path.suffix == ".bin" else _text(path, encoding)
    for name, (w, x, y, z, *shift) in listed:
        if not abs(np.linalg.norm([w, x, y, z]) - 1) < 0.01:
            raise InputError(f"{path}: the rotation of {name} is not a unit quaternion.")
        turn = Rotation.from_quat([x, y, z, w]).as_matrix()
        found.append((_named(folder, name), np.c_[turn, shift]))
    return found


def _text(path: Path, encoding: str | None) -> list[tuple[str, Any]]:
    """A line of id, quaternion, t, camera and name, and then one of points, perhaps empty."""
    found = []
    for number, line in _lines(path, encoding):
        if re.fullmatch(r"[-+\d.eE\s]*", line) and len(line.split()) % 3 == 0:
            continue
        if len(words := line.split(maxsplit=9)) < 10:
            raise InputError(f"{path}, line {number} is neither an image nor its points.")
        found.append((words[9], _numbers(words[1:8], 7, f"The pose in {path}, line {number}")))
    return found


def _binary(path: Path) -> list[tuple[str, Any]]:
    content, found, at = path.read_bytes(), [], 8
    try:
        for _ in range(struct.unpack_from("<Q", content)[0]):
            _, *pose, _ = _COLMAP_IMAGE.unpack_from(content, at)
            end = content.index(0, at + _COLMAP_IMAGE.size)
            found.append((os.fsdecode(content[at + _COLMAP_IMAGE.size : end]), pose))
            at = end + 9 + _COLMAP_POINT_BYTES * struct.unpack_from("<Q", content, end + 1)[0]
    except (struct.error, ValueError, OverflowError):
        at = -1
    if at != len(content):
        raise InputError(f"{path} is cut short, or is not COLMAP's.")
    return found


def _scannet(root: Path, encoding: str | None) -> Posed:
    """color/7.jpg with pose/7.txt, or side by side. The poses go from the camera to the world."""
    images, poses = (root / "color", root / "pose") if (root / "pose").is_dir() else (root, root)
    found = Posed()
    for image in _images(images):
        if (path := poses / f"{image.stem.replace('.color', '.pose')}.txt").is_file():
            words = " ".join(line for _, line in _lines(path, encoding)).split()
            pose = _numbers(words, 16, str(path)).reshape(4, 4)
            if is_rigid(pose[None])[0]:
                pose = np.c_[pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3]]
            found.append((image, pose))
    return found
