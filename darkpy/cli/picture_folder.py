"""A folder for the pictures and videos that `darkpy predict` makes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from PIL import Image, PngImagePlugin

from darkpy.data.sources.image_files import open_image
from darkpy.errors import DarkpyError
from darkpy.files import free_paths, write_atomically

MAKER = "darkpy predict"  # written into each picture, to tell it from the user's own


class PictureFolder:
    """Saves files as NAME.png, NAME-2.png and so on, and never replaces one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.free: dict[str, Iterator[Path]] = {}  # by name, so that no path is tried twice

    @contextmanager
    def new_file(self, name: str, suffix: str) -> Iterator[tuple[Path, BinaryIO]]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DarkpyError(f"cannot make the folder {self.folder}: {error.strerror}") from None
        target = next(self.free.setdefault(name + suffix, free_paths(self.folder, name, suffix)))
        with write_atomically(target) as file:
            yield target, file

    def save(self, picture: Image.Image, name: str, suffix: str = ".png") -> Path:
        with self.new_file(name, suffix) as (target, file):
            if suffix == ".jpg":
                picture.save(file, "JPEG", quality=90, subsampling=0, comment=MAKER)
            else:
                about = PngImagePlugin.PngInfo()
                about.add_text("Software", MAKER)
                picture.save(file, "PNG", compress_level=3, pnginfo=about)
        return target

    def holds(self, path: str) -> bool:
        """Whether `path` is a picture that darkpy saved in this folder."""
        if Path(path).parent.resolve() == self.folder.resolve():
            with suppress(Exception), open(path, "rb") as file:  # `predict` will name the damage
                info = open_image(file).info
                is_png = info.get("Software", "").startswith(MAKER)
                return is_png or info.get("comment") == MAKER.encode()
        return False
