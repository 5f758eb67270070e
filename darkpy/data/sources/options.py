"""What the cfg and the model say about how to read the data, and what to do in doubt."""

from collections.abc import Mapping
from dataclasses import dataclass

from darkpy.config.options import DatasetOptions
from darkpy.errors import DarkpyError, listed


@dataclass(frozen=True)
class ReadOptions:
    label: str = ""  # the cfg's keys of these three names, or "" where it lacks one
    images: str = ""
    task: str = ""
    classes: tuple[str, ...] = ()  # of the model or the training split, where they are known
    trained: bool = False  # whether the data is read for a model that exists already
    rules_out_boxes: bool = False  # whether a cfg without [yolo] is to be trained on it

    @classmethod
    def for_new_model(cls, keys: DatasetOptions) -> "ReadOptions":
        return cls(keys.label, keys.images, keys.task)

    @classmethod
    def for_trained_model(cls, keys: DatasetOptions, classes: list[str]) -> "ReadOptions":
        """A trained model is a classifier, unless its cfg has the `task` key."""
        return cls(keys.label, keys.images, keys.task or "classify", tuple(classes), True)

    def refuse_doubt(self, question: str, readings: Mapping[str, str]) -> None:
        """Refuse data that has several readings. `readings` maps how to choose one to its meaning.

        A trained model's cfg holds every key that its data needed, so for such a model this
        returns, and the caller takes the first reading.
        """
        if not self.trained:
            lines = [f"{meaning}: {how}" for how, meaning in readings.items()]
            raise DarkpyError(f"{question}\nhelp: choose a reading:{listed(lines)}")


NO_OPTIONS = ReadOptions()
