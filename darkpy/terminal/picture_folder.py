"""A folder for the pictures and videos that `darkpy predict` makes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from darkpy.files import free_paths, make_folder, write_atomically
from darkpy.ledger import Ledger


class PictureFolder:
    """Saves files as NAME.png, NAME-2.png and so on, and never replaces one."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.ledger = folder, Ledger(folder, "predict")
        self.free: dict[str, Iterator[Path]] = {}  # by name, so that no path is tried twice

    @contextmanager
    def new_file(self, name: str, suffix: str) -> Iterator[tuple[Path, BinaryIO]]:
        target = self._free_path(name, suffix)
        make_folder(self.folder)
        with write_atomically(target) as file:
            yield target, file

    def save(self, picture: Image.Image, name: str, suffix: str = ".png") -> Path:
        if suffix == ".jpg":
            picture.save(file := io.BytesIO(), "JPEG", quality=90, subsampling=0)
        else:
            picture.save(file := io.BytesIO(), "PNG", compress_level=3)
        return self.ledger.write({self._free_path(name, suffix).name: file.getvalue()})[0]

    def holds(self, path: str) -> bool:
        """Whether `path` is a picture that darkpy saved in this folder."""
        is_here = Path(path).parent.resolve() == self.folder.resolve()
        return is_here and self.ledger.wrote(Path(path).name)

    def _free_path(self, name: str, suffix: str) -> Path:
        return next(self.free.setdefault(name + suffix, free_paths(self.folder, name, suffix)))
