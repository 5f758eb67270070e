"""How a data set is to be read: what `darkpy data` prints, and what a run stores."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Plan:
    """Plain data. Its paths start at the data's own folder, so the data can move.

    The plan of a run from before there were plans has no format and no splits.
    """

    format: str = ""
    task: str = ""
    # From "train", "validation" and "test" to the folders or files that hold that split. Data
    # without splits of its own is all "train".
    splits: dict[str, list[str]] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)  # of a table, by what they hold
    classes: list[str] = field(default_factory=list)  # or the names of the numbers to predict
    left_out: list[dict[str, str]] = field(default_factory=list)  # each has `what` and `why`
    label: str = ""  # the cfg's keys of these three names, or "" where it lacks one
    images: str = ""
    unlabelled: str = ""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Plan:
        return cls(**{x.name: stored[x.name] for x in fields(cls) if x.name in stored})
