"""Runs and descriptions that earlier releases stored, brought to today's format as they are read.

No other file knows of an old format. A change to Record or Description raises its number, and adds
a step here.
"""

import io
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from darkpy.config.parser import COMMENT, read_sections
from darkpy.data.discover.proposal import AS_BACKGROUNDS
from darkpy.data.formats.boxes import label_files_of
from darkpy.data.formats.yolo import open_description
from darkpy.data.names import name_checksum
from darkpy.data.plan import Plan
from darkpy.data.source import Source
from darkpy.errors import counted

RUN_FORMAT = 4
DESCRIPTION_KEY, DESCRIPTION_FORMAT = "darkpy_description", 2
COPY = "copy of a training image: "  # Format 3 put it before such a name in `held_out`.
UNREAD_KEY = re.compile(r"^spatial=.*\n?", re.M)  # It had no effect, and now asks for masks.
UNLESS_MOST = "background unless most"  # the `unlabelled` of a detector from before that key
TABLES = (".csv", ".tsv", ".txt", ".list", ".jsonl")

Fields = dict[str, Any]


def upgraded_record(record: Fields) -> Fields:
    if record["format"] > RUN_FORMAT:
        raise ValueError(f"it has format {record['format']}, which needs a newer darkpy")
    if record["format"] < 3:  # Their best.weights is always the epoch with the highest recall.
        judged = [epoch for epoch in record["history"] if epoch["validation_recall"] is not None]
        best = max(reversed(judged), key=lambda epoch: epoch["validation_recall"], default=None)
        record["best_iteration"] = best and best["iteration"]
    if record["format"] < 4:
        record["model_cfg"] = UNREAD_KEY.sub("", record["model_cfg"])
        keys = _net_keys(record["model_cfg"])
        record["trained_on"] = _training_data(record, record.pop("labels"), keys, record["data"])
        record["division"] = _division(record.pop("held_out"), record["trained_on"], str)
        per_step = (
            record["train_images"] if int(keys.get("solve", 0)) else int(keys.get("batch", 1))
        )
        record["step_images"] = (record["iteration"] - record["start_iteration"]) * per_step
    return record | {"format": RUN_FORMAT}


def upgraded_description(description: Fields) -> Fields:
    if description.pop(DESCRIPTION_KEY) < 2:
        del description["is_partial"]
        description["cfg"] = UNREAD_KEY.sub("", description["cfg"])
        description |= {"seen": None, "division": None}
        if data := description["trained_on"]:
            keys, source = _net_keys(description["cfg"]), data["source"]
            description["trained_on"] = trained = _training_data(
                data, data["classes"], keys, source
            )
            description["seen"] = data["seen"]
            description["division"] = _division(data["held_out"], trained, name_checksum)
            if (
                source
                and "data" not in keys
                and source.isprintable()
                and not COMMENT.search(source)
            ):
                description["cfg"] = description["cfg"].replace("\n", f"\ndata={source}\n", 1)
    return description


def upgraded_member(name: str, content: bytes) -> bytes:
    """A file inside state.zip. Format 3 had thumbnails and labels, but no names or colours."""
    if name != "seen.npz":
        return content
    with np.load(io.BytesIO(content)) as stored:
        if "labels" not in stored:
            return content
        labels, channels = stored["labels"], json.loads(str(stored["facts"]))["view"]["channels"]
        np.savez(
            file := io.BytesIO(),
            **{key: stored[key] for key in ("checksums", "facts", "thumbnails")},
            kinds=labels
            if labels.ndim == 1 and "boxes" not in stored
            else np.zeros(len(labels), int),
            classes=np.zeros(len(labels), int),
            colours=np.zeros((len(labels), 2 * channels), np.float32),
            stems=json.dumps([""] * len(labels)).encode(),
        )
    return file.getvalue()


def as_once_read(source: Source, plan: Plan) -> Plan:
    """A plan that was found for an old detector, with that release's rule for unlabelled pictures.

    They were backgrounds, unless they were most of a split that no file names.
    """
    if plan.unlabelled != UNLESS_MOST:
        return plan
    described = (open_description(source, path) for path in plan.class_lists.values())
    named, skipped = {split for one in described if one for split in one.entries}, []
    for split, places in plan.splits.items():
        files = label_files_of(source, plan, split)
        bare = [picture for picture, file in files.items() if not file]
        if 2 * len(bare) > len(files) and not (split in named or any(map(source.is_file, places))):
            skipped += bare
    notes = [x for x in plan.left_out if not (skipped and x["why"] == AS_BACKGROUNDS)]
    if skipped:
        what = f"{counted(len(skipped), 'image')}, such as {skipped[0]}"
        notes.append({"what": what, "why": "like most of their split, they have no label file"})
    return replace(plan, excluded=plan.excluded + skipped, left_out=notes)


def _net_keys(cfg: str) -> dict[str, str]:
    return read_sections(cfg, "")[0].values()


def _training_data(
    old: Fields, classes: list[str], keys: dict[str, str], data: str | None
) -> Fields:
    """Before there were plans, a run's cfg had every key that its data needed.

    A classifier's had no `task`. Boxes kept their repeats and were turned otherwise, so their
    checksums may differ.
    """
    plan: Fields = {
        "task": keys.get("task", "classify"),
        "classes": classes,
        "label": keys.get("label", ""),
        "images": keys.get("images", ""),
        "unlabelled": UNLESS_MOST if keys.get("task") == "detect" else "skip",
    }
    if (data or "").lower().endswith(TABLES):  # Its pictures' folders did not divide a given table.
        plan["columns"] = {"split": []}
    fingerprint = old.pop("fingerprint")
    for split in ("train", "validation"):  # A detector's backgrounds were counted as a class.
        if plan["task"] == "detect" and (counts := fingerprint.get(split)):
            fingerprint[f"{split} boxes as once read"] = fingerprint.pop(f"{split} order")
            if "no class" in counts:
                fingerprint[f"{split} backgrounds"] = {"": counts.pop("no class")}
    return {"plan": plan, "fingerprint": fingerprint, "appearance": old.pop("appearance")}


def _division(names: list[str], trained_on: Fields, stored_as: Callable[[str], str]) -> Fields:
    held_out = [stored_as(name) for name in names if not name.startswith(COPY)]
    return {
        "held_out": held_out,
        "left_out": [stored_as(name.removeprefix(COPY)) for name in names if name.startswith(COPY)],
        "own_validation": "validation" in trained_on["fingerprint"] and not held_out,
        "same_scene": False,
    }
