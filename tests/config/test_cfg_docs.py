"""docs/cfg.md and docs/darknet.md say what the parser does."""

import re
from pathlib import Path

import pytest

from darkpy.config import parse_config, vocabulary
from darkpy.config.options import POLICIES
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.layers import build_layers
from darkpy.layers.table import LAYER_TYPES

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "cfg.md").read_text(encoding="utf-8")
CHAPTERS = dict(chapter.split("\n", 1) for chapter in MANUAL.split("\n## ")[1:])
REQUIRED = {"shortcut": "from=0", "scale_channels": "from=0", "route": "layers=0"}
REQUIRED["yolo"] = "anchors=1,1"
BEFORE = {"yolo": "[conv] filters=auto"}


def documented(title):
    """{key: default} from the tables of the chapter with this in its heading."""
    (chapter,) = [text for heading, text in CHAPTERS.items() if title in heading]
    rows = re.findall(r"^\| (`[^|]+) \| ([^|]+) \|", chapter, re.MULTILINE)
    return {key: default for keys, default in rows for key in re.findall(r"`(\w+)`", keys)}


def spelt(default):
    default = default[0] if isinstance(default, tuple) and default else default
    return "–" if default in (None, "", ()) else str(default)


@pytest.mark.parametrize("kind", ["net", *LAYER_TYPES])
def test_every_key_is_listed_with_its_default(kind):
    layer = "" if kind == "net" else f"[{kind}] {REQUIRED.get(kind, '')}"
    text = f"[net] width=1 height=1 channels=2 {BEFORE.get(kind, '[avg]')} {layer}"
    config = parse_config("\n".join(text.split()))
    build_layers(config)
    asked = (config.net_section if kind == "net" else config.layers[1]).asked
    listed = documented(f"[{kind}]") | ({} if kind == "net" else documented("Every layer"))
    assert listed.keys() == asked.keys()
    for key, default in listed.items():
        if "`" not in default:  # else it depends on another key
            assert default == spelt(asked[key]), key


def test_every_name_is_listed():
    first_cells = ", ".join(re.findall(r"^\| ([a-z][\w, ]*) \|", MANUAL, re.MULTILINE))
    assert set(first_cells.split(", ")) == {*ACTIVATIONS, *POLICIES}
    sections = set(re.findall(r"\[(\w+)\](?!\()", MANUAL))
    assert sections == {"net", *LAYER_TYPES, *vocabulary.SECTION_ALIASES}


def test_the_example_builds():
    assert len(build_layers(parse_config(MANUAL.split("```")[1].removeprefix("ini")), 10)) == 4


def test_all_that_is_refused_or_ignored_is_listed():
    words = set(re.findall(r"\w+", (DOCS / "darknet.md").read_text(encoding="utf-8")))
    assert set(vocabulary.REFUSED_SECTIONS) <= words
    for table in (vocabulary.IGNORED_KEYS, vocabulary.REFUSED_KEYS, vocabulary.UNTRAINABLE_KEYS):
        for kind in table:
            assert set(vocabulary.keys_in(table, kind)) <= words
