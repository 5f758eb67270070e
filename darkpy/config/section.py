"""One [section] of a cfg: typed access to its keys, and messages that point at their lines."""

import difflib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from darkpy.config.vocabulary import (
    IGNORED_KEYS,
    REFUSED_KEYS,
    REFUSED_SECTIONS,
    UNTRAINABLE_KEYS,
    keys_in,
)
from darkpy.errors import DarkpyError, log

NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
SWITCH_WORDS = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}
FLOAT32_MAX = 3.4e38
# The case and the spaces of these keys' values matter.
VERBATIM_KEYS = {"data", "group", "images", "label", "pretrained", "tensors"}


@dataclass(frozen=True)
class Line:
    """A line of a cfg, without its comment. A --set override is a line with number 0."""

    path: str
    number: int
    text: str
    prefix: str = ""  # what --set had before the key, for a layer

    @property
    def key(self) -> str:
        return self.text.partition("=")[0].strip().lower()

    @property
    def value(self) -> str:
        return self.text.partition("=")[2].strip()

    @property
    def plain_value(self) -> str:
        return self.value if self.key in VERBATIM_KEYS else plain_spelling(self.value)

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}" if self.number else f"--set {self.prefix}{self.text}"

    def error(self, message: str, help: str | None = None, mark: str = "") -> DarkpyError:
        """Say where and what, show the line with `mark` underlined, and say what to try."""
        rows = [f"{self.place}: error: {message}"]
        if self.number:
            text, mark = self.text.replace("\t", " "), mark or self.text
            start = 0 if mark == self.key else max(self.text.rfind(mark), 0)
            rows.append(f"{self.number:4} | {text}")
            rows.append(f"{'':4} | {' ' * start}{'^' * len(mark)}")
        if help:
            rows.append(f"help: {help}")
        return DarkpyError("\n".join(rows))


def suggest(word: str, names: Iterable[str]) -> str:
    """A help line: the name nearest to a misspelt word, or all names if none is near."""
    names = sorted(names)
    nearest = difflib.get_close_matches(word, names, n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else f"choose from {', '.join(names)}"


def plain_spelling(value: str) -> str:
    """A value as Darknet reads it: `ReLU` is `relu`, `true` is `1` and `1e4` is `10000`."""
    items = [item.strip().lower() for item in value.removesuffix(",").split(",")]
    for i, item in enumerate(items):
        if NUMBER.fullmatch(item) and float(item).is_integer():
            items[i] = str(int(float(item)))
    return ",".join(SWITCH_WORDS.get(item, item) for item in items)


@dataclass
class Section:
    """Whoever builds on a section asks for its keys; `check_keys` then judges those left over.

    A default of None makes a key required.
    """

    kind: str
    header: Line
    entries: dict[str, Line] = field(default_factory=dict)
    asked: dict[str, object] = field(default_factory=dict, compare=False)  # key: its default
    warned: set[str] = field(default_factory=set, compare=False)

    @property
    def line(self) -> int:
        return self.header.number

    def __contains__(self, key: str) -> bool:
        self.asked.setdefault(key, None)
        return key in self.entries

    def is_overridden(self, key: str) -> bool:
        """Whether its value comes from --set, and not from the file."""
        return key in self.entries and not self.entries[key].number

    def text(self, key: str, default: str | None = None) -> str:
        value = self._value(key, default)
        return str(default) if value is None else value

    def number(
        self,
        key: str,
        default: float | None = None,
        minimum: float | None = None,
        maximum: float | None = None,
    ) -> float:
        number = self._parse(key, self._value(key, default) or str(default))
        if key in self.entries and minimum is not None and number < minimum:
            raise self._bad_value(key, f"must be at least {minimum}")
        if key in self.entries and maximum is not None and number > maximum:
            raise self._bad_value(key, f"must be at most {maximum}")
        return number

    def integer(
        self,
        key: str,
        default: int | None = None,
        minimum: int | None = None,
        maximum: int | None = None,
    ) -> int:
        return self._whole(key, self.number(key, default, minimum, maximum))

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._value(key, int(default)) or str(int(default))
        if not value.isdecimal():
            raise self._bad_value(key, "must be 0 or 1")
        if value not in ("0", "1"):
            self.warn(f"`{key}` is a switch, so {value} acts as 1", key)
            self.correct(key, 1)
        return value != "0"

    def choice(self, key: str, default: str | None, options: Iterable[str]) -> str:
        value, options = self.text(key, default), list(options)
        if value not in options:
            raise self.error(f"`{value}` is not a supported {key}", key, suggest(value, options))
        return value

    def numbers(self, key: str, default: tuple[float, ...] | None = None) -> tuple[float, ...]:
        value = self._value(key, default)
        if value is None:
            return default or ()
        return tuple(self._parse(key, item) for item in value.split(","))

    def integers(self, key: str, default: tuple[int, ...] | None = None) -> tuple[int, ...]:
        return tuple(self._whole(key, number) for number in self.numbers(key, default))

    def error(self, message: str, key: str | None = None, help: str | None = None) -> DarkpyError:
        """An error at the value of `key`, or at the header if the section has no such key."""
        line = self.entries.get(key or "", self.header)
        return line.error(message, help, mark=line.value)

    def warn(self, message: str, key: str | None = None) -> None:
        if message not in self.warned:  # one section may be built on more than once
            self.warned.add(message)
            log.warning("%s: %s", self.entries.get(key or "", self.header).place, message)

    def ignore(self, key: str, reason: str) -> None:
        """Warn that a key has no effect, and forget it, so that a run's model.cfg is without it."""
        if key in self.entries:
            self.warn(f"`{key}` has no effect {reason}", key)
            del self.entries[key]

    def correct(self, key: str, value: object) -> None:
        """Write down the value that is really used, so that a run's model.cfg has it."""
        self.entries[key] = replace(self.entries.get(key, self.header), text=f"{key}={value}")

    def refuse_unsupported_kind(self) -> None:
        if reason := REFUSED_SECTIONS.get(self.kind):
            raise self.error(f"darkpy does not support [{self.kind}]: {reason}")

    def check_keys(self) -> None:
        """Judge the keys that nobody asked for."""
        self.refuse_keys(REFUSED_KEYS)
        ignored = keys_in(IGNORED_KEYS, self.kind)
        judged = keys_in(REFUSED_KEYS, self.kind) | keys_in(UNTRAINABLE_KEYS, self.kind)
        for key, value in self.values().items():
            if key in self.asked or key in judged or value == ignored.get(key):
                continue
            if key not in ignored:
                message = f"[{self.kind}] has no option `{key}`"
                raise self.entries[key].error(message, suggest(key, self.asked), mark=key)
            self.ignore(key, "in darkpy")

    def refuse_keys(self, table: dict[str, str]) -> None:
        """Those of one of vocabulary.py's tables, unless they are off."""
        refused = keys_in(table, self.kind)
        for key, value in self.values().items():
            if key in refused and key not in self.asked and value != refused[key]:
                message = f"darkpy does not support `{key}` in [{self.kind}]"
                raise self.entries[key].error(message, "remove the line to go on without it", key)

    def values(self) -> dict[str, str]:
        """The keys and their values in Darknet's plain spelling."""
        return {key: line.plain_value for key, line in self.entries.items()}

    def _value(self, key: str, default: object) -> str | None:
        self.asked[key] = default
        if key not in self.entries and default is None:
            for misspelt in difflib.get_close_matches(
                key, self.entries.keys() - self.asked, 1, 0.75
            ):
                message = f"[{self.kind}] has no option `{misspelt}`"
                raise self.entries[misspelt].error(message, suggest(misspelt, [key]), misspelt)
            raise self.error(f"[{self.kind}] needs `{key}`")
        if key in self.entries and not self.entries[key].plain_value:  # as with `batch=,`
            raise self.error(f"`{key}` has no value", key)
        return self.entries[key].plain_value if key in self.entries else None

    def _parse(self, key: str, text: str) -> float:
        if not NUMBER.fullmatch(text) or not math.isfinite(float(text)):
            comma = "write decimals with a point, and no other separator" if "," in text else None
            raise self._bad_value(key, "must be a number", comma)
        if abs(float(text)) > FLOAT32_MAX:
            raise self._bad_value(key, f"must be within ±{FLOAT32_MAX:g}")
        return float(text)

    def _whole(self, key: str, number: float) -> int:
        if number % 1:
            raise self._bad_value(key, "must be a whole number")
        if abs(number) >= 2**31:
            raise self._bad_value(key, f"must be below {2**31}")
        return int(number)

    def _bad_value(self, key: str, rule: str, help: str | None = None) -> DarkpyError:
        return self.error(f"`{key}` {rule}, not `{self.entries[key].value}`", key, help)


def fraction(section: Section, key: str, default: float) -> float:
    value = section.number(key, default, 0)
    if value >= 1:
        raise section.error(f"`{key}` is a fraction and must be below 1", key)
    return value


def ratio(section: Section, key: str) -> float:
    """A factor by which augmentation may scale something, up or down."""
    return section.number(key, 1, 1 / 100, 100)


def positive(section: Section, key: str, default: float | None) -> float:
    value = section.number(key, default)
    if value <= 0:
        raise section.error(f"`{key}` must be above 0", key)
    return value


# AlexeyAB's Darknet numbers the ways of mixing images: `mixup=N` turns on MIXES[N].
MIXES = ((), ("mixup",), ("cutmix",), ("mosaic",), ("cutmix", "mosaic"))


def read_mixes(net: Section) -> tuple[str, ...]:
    """Which of mixup, cutmix and mosaic are on."""
    number = net.integer("mixup", 0, 0, len(MIXES) - 1)
    switched_on = tuple(key for key in ("cutmix", "mosaic") if net.flag(key, False))
    if number > 1 and switched_on:  # as in Darknet, the switches replace the number
        return switched_on
    return MIXES[number] + switched_on
