"""How a data set is to be read: what `darkpy data` prints, and what a run stores."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Keys:
    """The cfg's keys that answer questions about the data. A key that is not given is ""."""

    task: str = ""
    label: str = ""
    images: str = ""
    unlabelled: str = ""
    ignore: str = ""


@dataclass
class Plan:
    """Plain data. Its paths have `/` in them and start at the data's folder, so the data can move.

    The plan of a run from before there were plans has no format and no splits.
    """

    format: str = ""
    task: str = ""
    # From "train", "validation" and "test" to the places that hold that split: files, or folders
    # without their subfolders. Data without splits of its own is all "train".
    splits: dict[str, list[str]] = field(default_factory=dict)
    tables: dict[str, dict] = field(default_factory=dict)  # each one's tables.Layout, by its path
    columns: dict[str, list[str]] = field(default_factory=dict)  # a table's, by what they hold
    classes: list[str] = field(default_factory=list)  # or the names of the numbers to predict
    left_out: list[dict[str, str]] = field(default_factory=list)  # Each has `what` and `why`.
    label: str = ""  # These four are the keys that the plan was found with.
    images: str = ""
    unlabelled: str = ""
    ignore: str = ""
    top: str = ""  # the folder where the pictures' names start
    # For each folder of pictures, its class's folder or the folders of its label files.
    label_folders: dict[str, list[str]] = field(default_factory=dict)
    # For a folder of label files, or for "" if one serves all, the file that names the classes.
    class_lists: dict[str, str] = field(default_factory=dict)
    excluded: list[str] = field(default_factory=list)  # images in those folders, such as masks
    mask_of: dict[str, str] = field(default_factory=dict)  # each picture's, if masks are the labels
    legend: Any = None  # what their values mean, as mask_values.Legend has it
    ignores_exif: bool = False  # whether the labelling tool showed the pictures as they are stored

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Plan:
        return cls(**{x.name: stored[x.name] for x in fields(cls) if x.name in stored})
