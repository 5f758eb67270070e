"""Runs side by side."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from darkpy.model.run import Run
from darkpy.tasks import task_of

ABSENT = "(default)"


def compare(runs: list[Run]) -> list[dict[str, Any]]:
    """A row for each run, with the settings in which it differs from comparable runs.

    Runs of one cfg are compared by their [net] keys. Runs with the same sequence of layers, as
    edited copies have, are compared by their layers' keys too. Other runs differ in nearly
    everything, so only their cfg and data are given.
    """
    settings = [settings_of(run) for run in runs]
    families = defaultdict(list)
    for own in settings:
        families["cfg", own["cfg"]].append(own)
        families["layers", own["layers"]].append(own)
    varying_in = {family: varying(members) for family, members in families.items()}
    origins = varying([{key: own[key] for key in ("cfg", "data")} for own in settings])

    rows = []
    for run, own in zip(runs, settings):
        net_keys = [key for key in varying_in["cfg", own["cfg"]] if "." not in key]
        keys = [*origins, *net_keys, *varying_in["layers", own["layers"]]]
        tested_on, test = latest_test(run)
        task = task_of(run.config())
        score = task.scores[0]
        rows.append(
            {
                "run": str(run.path),
                "finished": run.record.finished,
                "task": task.name,
                **dict.fromkeys(("validation_accuracy", "test_accuracy")),  # for every task
                score.column: run.record.score(score.column),
                f"test_{score.key}": test.get(score.key),
                "test_data": tested_on,
                "seconds": run.record.seconds,
                "settings": {key: shown(key, own.get(key, ABSENT)) for key in keys},
            }
        )
    return rows


def latest_test(run: Run) -> tuple[str | None, dict[str, Any]]:
    """The data of the latest test on unseen images, or None for the run's own; and the result."""
    for title, result in reversed(run.read_results()["evaluations"].items()):
        if title == "test" or (title.endswith(")") and not title.endswith("(train)")):
            return title.rpartition(" (")[0] or None, result
    return None, {}


def settings_of(run: Run) -> dict[str, str]:
    """[net] keys by name, and the layers' keys as NUMBER.KEY."""
    record, config = run.record, run.config()
    settings = config.net_section.values()
    settings |= dict.fromkeys(record.auto_keys, "auto")  # the measured numbers are no setting
    settings |= {
        "cfg": Path(record.cfg_path).name,
        "data": record.data or "arrays",
        "seed": str(record.seed),
        "weights": record.start_weights or "new",
        "layers": " ".join(section.kind for section in config.layers),
    }
    for number, section in enumerate(config.layers):
        settings |= {f"{number}.{key}": value for key, value in section.values().items()}
    return settings


def varying(group: list[dict[str, str]]) -> list[str]:
    """The keys whose value is not the same throughout the group."""
    keys = dict.fromkeys(key for settings in group for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in group}) > 1]


def shown(key: str, value: str) -> str:
    if key == "layers":
        return str(len(value.split()))
    if key in ("data", "weights") and Path(value).is_relative_to(Path.cwd()):
        return str(Path(value).relative_to(Path.cwd()))
    return value
