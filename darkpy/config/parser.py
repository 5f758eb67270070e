"""From the name of a cfg to its text, from its text to its sections, and back."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from darkpy.config.options import NetOptions, read_net_options
from darkpy.config.section import Line, Section, suggest
from darkpy.config.vocabulary import SECTION_ALIASES, UNTRAINABLE_KEYS
from darkpy.config.yolo import filters_before, has_open_classes
from darkpy.errors import DarkpyError, check_type, log
from darkpy.files import read_text

COMMENT = re.compile(r"(^|\s)[#;].*")  # not inside a word, so that paths may hold # and ;
LAYER_KEY = re.compile(r"([0-9]{1,9})\.(.+)")  # as in `--set 0.filters=8`
MAX_BYTES, MAX_LINE, MAX_LAYERS = 1_000_000, 10_000, 1_000
RIVAL_KEYS = {"epochs": "max_batches", "max_batches": "epochs"}
CAPITAL_KEYS = {"b1": "B1", "b2": "B2"}  # Darknet reads these in upper case only


@dataclass(frozen=True)
class Config:
    path: Path
    net: NetOptions
    net_section: Section
    layers: list[Section]
    written: dict[str, str]  # the values of [net] as the file has them, before any override

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def has_open_classes(self) -> bool:
        """Whether a layer says `output=classes`, `filters=classes` or `classes=auto`."""
        return any(map(has_open_classes, self.layers))

    @property
    def auto_sizes(self) -> list[str]:
        """The keys for the size and the length that a new run is to take from its data."""
        return [key for key in self.net.auto if key not in ("mean", "std")]

    def folder_for(self, key: str) -> Path:
        """Where a relative path in [net] starts: where it was written down, or typed."""
        return Path() if self.net_section.is_overridden(key) else self.path.parent

    def with_net(self, **changes: object) -> "Config":
        """A copy with other [net] values, checked as if they had been given with --set."""
        section = override(self.net_section, changes)
        return replace(self, net=read_net_options(section, self.layers), net_section=section)

    def with_measured(self, **values: object) -> "Config":
        """A copy with these values for the keys that are `auto`. Given numbers stay."""
        return self.with_net(**{key: values[key] for key in self.net.auto if key in values})

    def check_trainable(self) -> None:
        for section in (self.net_section, *self.layers):
            section.refuse_keys(UNTRAINABLE_KEYS)

    def with_classes(self, classes: int) -> "Config":
        """A copy with a number in place of `classes`, and of the `auto` that follows from it."""
        layers = []
        for section, following in zip(self.layers, [*self.layers[1:], None]):
            values = section.values()
            changes = {key: classes for key in values if values[key] == "classes"}
            if values.get("classes") == "auto":
                changes["classes"] = classes
            if values.get("filters") == "auto" and following:
                changes["filters"] = filters_before(following, classes)
            layers.append(override(section, changes))
        return replace(self, layers=layers)

    def render(self, classes: int | None = None) -> str:
        """The cfg in Darknet's plain spelling; with `classes`, as `with_classes` makes it."""
        layers = self.layers if classes is None else self.with_classes(classes).layers
        return "\n".join(render_section(x.kind, x.values()) for x in (self.net_section, *layers))


def bundled_cfgs() -> dict[str, Path]:
    """The cfgs that come with darkpy: inside the package if installed, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "cfg" if (package / "cfg").is_dir() else package.parent / "cfg"
    return {path.stem: path for path in sorted(folder.glob("*.cfg"))}


def cfg_names() -> set[str]:
    return {*bundled_cfgs(), *(cfg.stem for cfg in Path("cfg").glob("*.cfg"))}


def _has_net_section(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(re.search(rb"(?im)^\W*\[\s*net(work)?\s*\]", file.read(MAX_BYTES)))
    return True  # Reading it will name the fault.


def find_cfg(path_or_name: str | Path) -> Path:
    """The file itself, else cfg/NAME.cfg, else the bundled cfg of that name."""
    path = Path(path_or_name).expanduser()
    if path.is_file():
        if path.suffix != ".cfg" and not _has_net_section(path):
            help = "name a cfg or a run folder; weights go with --weights, and darkpy runs no ONNX"
            raise DarkpyError(f"{path} is not a cfg\nhelp: {help}")
        return path
    if path.parent not in (Path(), Path("cfg")):
        raise DarkpyError(f"there is no cfg file {path}")
    name = path.name.removesuffix(".cfg")
    local = Path("cfg", f"{name}.cfg")
    if local.is_file():
        return local
    bundled = bundled_cfgs()
    if name not in bundled:
        raise DarkpyError(f"there is no cfg `{path}`\nhelp: {suggest(name, cfg_names())}")
    log.info("using the bundled %s.cfg; `darkpy new %s` makes a copy to edit", name, name)
    return bundled[name]


def load_config(path_or_name: str | Path, overrides: Mapping[str, object] = {}) -> Config:
    path = find_cfg(path_or_name)
    return parse_config(read_text(path, MAX_BYTES), path, overrides)


def parse_config(
    text: str, path: str | Path = "net.cfg", overrides: Mapping[str, object] = {}
) -> Config:
    sections = read_sections(text, str(path))
    if not sections:
        raise DarkpyError(f"{path} is empty\nhelp: a cfg has a [net] section and then its layers")
    net, *layers = sections
    if net.kind != "net":
        raise net.error("the first section must be [net]")
    if not layers:
        raise net.error("there are no layers after [net]")
    if len(layers) > MAX_LAYERS:
        raise layers[MAX_LAYERS].error(
            f"there are {len(layers):,} layers; the limit is {MAX_LAYERS:,}"
        )
    for layer in layers:
        layer.refuse_unsupported_kind()  # first: it explains more than the keys that go with it
        if layer.kind == "net":
            raise layer.error(f"there is already a [net] section, on line {net.line}")
    check_type("overrides", overrides, Mapping, 'a dict such as {"epochs": 3}')
    written = net.values()
    for key, value in overrides.items():
        if not (match := LAYER_KEY.fullmatch(str(key))):
            net = override(net, {key: value})
        elif (number := int(match[1])) < len(layers):
            layers[number] = override(layers[number], {match[2]: value}, f"{number}.")
        else:
            line = Line(str(path), 0, f"{key}={format_value(value)}")
            raise line.error(
                f"the layers are 0 to {len(layers) - 1}", "`darkpy summary` lists them"
            )
    return Config(Path(path), read_net_options(net, layers), net, layers, written)


def meaningful_lines(text: str, path: str) -> Iterator[Line]:
    """The lines of a cfg or .data file that hold more than a comment."""
    for number, raw in enumerate(text.split("\n"), start=1):
        if content := COMMENT.sub("", raw).strip():
            if len(content) > MAX_LINE:
                message = f"the line has {len(content):,} characters; the limit is {MAX_LINE:,}"
                raise Line(path, number, f"{content[:60]}...").error(message)
            yield Line(path, number, content)


def read_sections(text: str, path: str) -> list[Section]:
    sections: list[Section] = []
    for line in meaningful_lines(text, path):
        if header := re.fullmatch(r"\[([^\]]*)\]", line.text):
            kind = header[1].strip().lower()
            sections.append(Section(SECTION_ALIASES.get(kind, kind), line))
        elif sections:
            add_entry(sections[-1], line)
        else:
            raise line.error("a cfg must start with [net]")
    return sections


def add_entry(section: Section, line: Line) -> None:
    if "=" not in line.text or not line.key:
        raise line.error("expected `key=value` or a [section]", "a comment starts with `#`")
    if not line.value:
        raise line.error(f"`{line.key}` has no value")
    first = section.entries.setdefault(line.key, line)
    if first is not line:
        section.warn(f"`{line.key}` is set again on line {line.number}; the first counts", line.key)


def override(section: Section, changes: Mapping[str, object], prefix: str = "") -> Section:
    """A copy of a section with keys replaced. None or an empty value removes a key."""
    entries = dict(section.entries)
    for key, value in changes.items():
        line = Line(section.header.path, 0, f"{key}={format_value(value)}", prefix)
        if line.value:
            entries.pop(RIVAL_KEYS.get(line.key, ""), None)
            entries[line.key] = line
        elif entries.pop(line.key, None) is None and value is not None:
            raise line.error(f"`{line.key}` has no value")
    return replace(section, entries=entries)


def format_value(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(format_value, value))
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)


def render_section(kind: str, values: Mapping[str, object]) -> str:
    rows = [
        f"{CAPITAL_KEYS.get(key, key)}={format_value(value)}\n" for key, value in values.items()
    ]
    return f"[{kind}]\n{''.join(rows)}"
