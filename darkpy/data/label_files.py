"""Writing labels, a file for each picture, that `train` and the labelling tools read.

A person's labels are never replaced, nor hidden behind a second file for the same picture.
"""

import io
import os
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from darkpy.data.discover import find_plan, open_source
from darkpy.data.files import read_text
from darkpy.data.formats.yolo import usual_places
from darkpy.data.plan import Keys
from darkpy.data.source import FOR_CVAT, grouped
from darkpy.errors import DarkpyError, counted, listed, log
from darkpy.files import encode, read_names
from darkpy.ledger import Ledger
from darkpy.tasks.targets import Targets

CLASSES = "classes.txt"  # labelImg looks for it in each folder of labels
PREDICTED = "predict --labels"  # the job whose files a later model may replace


class LabelFiles:
    """The label files that one job writes in a folder. All is checked before any is written.

    pictures  each picture's path, and its name: the way down to it, which its label file repeats
    """

    def __init__(
        self, folder: Path, job: str, kind: type[Targets], classes: list[str],
        pictures: Mapping[str, str],
    ) -> None:  # fmt: skip
        if not kind.format:
            raise DarkpyError("--labels writes boxes or masks, and there are none here")
        self.folder, self.kind, self.classes = folder, kind, classes
        self.written, self.kept = 0, list[str]()
        self.places = {path: self._places(path, name) for path, name in pictures.items()}
        # A mask that lies among the pictures is not one of them.
        masks = {place for places in self.places.values() for place in places}
        self.places = {path: x for path, x in self.places.items() if _resolved(path) not in masks}
        targets = {path: places[0] for path, places in self.places.items()}
        owners = grouped(targets, lambda x: (targets[x].parent, targets[x].name.casefold()))
        for (_, name), paths in owners.items():
            if len(paths) + (name == CLASSES) > 1:
                raise DarkpyError(
                    f"a label file has its picture's name, but {name} cannot serve for:"
                    f"{listed(paths)}\nhelp: rename one, or give their folders one at a time"
                )
        self.ledgers = {parent: Ledger(parent, job) for parent, _ in owners}
        usual = self._numbering(folder, classes)
        self.numberings = {parent: self._numbering(parent, usual) for parent in self.ledgers}

    @classmethod
    def of_answers(
        cls, folder: Path, kind: type[Targets], classes: list[str], pictures: Iterable[str],
        named: Iterable[str],
    ) -> "LabelFiles":  # fmt: skip
        """For a model's answers. A picture's name starts below the `named` folder that holds it."""
        starts = [os.path.join(path, "") for path in named if os.path.isdir(path)]
        names = {
            x: next((x.removeprefix(y) for y in starts if x.startswith(y)), Path(x).name)
            for x in pictures
        }
        files, found = cls(folder, PREDICTED, kind, classes, names), kind.format
        with suppress(DarkpyError):  # The folder has no labels so far.
            found = find_plan(open_source(folder), Keys(kind.task, unlabelled="skip")).format
        if found != kind.format:  # Of two formats `train` reads the fuller, which would be ours.
            raise DarkpyError(
                f"{folder} has {found} labels, which new ones in another format would hide\n"
                "help: choose another folder; or first put the files that "
                "`darkpy data DATA --labels DIR` makes of them in their place"
            )
        return files

    def _places(self, picture: str, name: str) -> list[Path]:
        """Where a picture's label is to go, and then the other places that it may be in already."""
        own, folders = _resolved(picture), [self.folder.resolve() / Path(name).parent]
        usual = list(map(Path, usual_places(str(own.parent))))
        folders += usual if folders[0] in usual else []
        places = (x / f"{Path(name).stem}{ending}" for x in folders for ending in self.kind.endings)
        return [place for place in places if str(place).casefold() != str(own).casefold()]

    def _numbering(self, folder: Path, usual: list[str]) -> list[str]:
        """A list of classes that is there already stays, since other labels may follow it."""
        names = _classes_in(folder, usual)
        if lacking := [name for name in self.classes if name not in names]:
            raise DarkpyError(
                f"{folder / CLASSES} lacks some of the classes:{listed(lacking)}\n"
                "help: add them at its end, or choose another folder"
            )
        return names

    def write(self, picture: str, label: Any) -> Path | None:
        """`label` is in the form of the Targets' `labels`. Returns its file, if it is written."""
        target, *others = self.places[picture]
        ledger, names = self.ledgers[target.parent], self.numberings[target.parent]
        if not ledger.may_write(target.name) or any(x != target and x.exists() for x in others):
            self.kept.append(picture)
            return None
        one = self.kind(self.classes, np.fromiter([label], object))
        files = {target.name: one.renumbered(names, picture, CLASSES).file(0)}
        if not os.path.lexists(target.parent / CLASSES):
            files[CLASSES] = encode("".join(f"{name}\n" for name in names))
        self.written += 1
        return self.folder / ledger.write(files)[0].relative_to(self.folder.resolve())

    def close(self, for_cvat: bool = True) -> None:
        if for_cvat and self.kind.endings == (".txt",):
            for folder, paths in grouped(self.places, lambda x: self.places[x][0].parent).items():
                self._pack_for_cvat(folder, paths)
        if self.written:
            log.info("wrote %s in %s", counted(self.written, "label file"), self.folder)
        if self.kept:
            count = counted(len(self.kept), "picture")
            log.info("kept your own labels of %s:%s", count, listed(self.kept, 3))

    def _pack_for_cvat(self, folder: Path, pictures: list[str]) -> None:
        """CVAT's "YOLO 1.1". An upload replaces a task's labels, so it has the person's own too."""
        if not self.ledgers[folder].may_write(FOR_CVAT):
            return log.warning("%s is not darkpy's, so it stays as it is", folder / FOR_CVAT)
        names, content, lines = self.numberings[folder], io.BytesIO(), []
        with zipfile.ZipFile(content, "w") as archive:
            for picture in pictures:
                file = next(filter(Path.is_file, self.places[picture]), None)
                if file and (file.parent == folder or _classes_in(file.parent, names) == names):
                    stem = encode(f"obj_train_data/{file.stem}").decode()
                    lines.append(stem + Path(picture).suffix)
                    archive.writestr(f"{stem}.txt", read_text(str(file)))
            archive.writestr("train.txt", "\n".join(lines))
            archive.writestr("obj.names", "\n".join(names))
            archive.writestr("obj.data", "train = train.txt\nnames = obj.names\n")
        if lines:
            self.ledgers[folder].write({FOR_CVAT: content.getvalue()})


def _classes_in(folder: Path, usual: list[str]) -> list[str]:
    return read_names(folder / CLASSES) if (folder / CLASSES).exists() else usual


def _resolved(picture: str) -> Path:
    """A picture that is a link has its label beside the link."""
    return Path(picture).parent.resolve() / Path(picture).name
