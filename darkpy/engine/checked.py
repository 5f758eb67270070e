"""Whether a function is still the one that the engine was checked against.

The engine picks kernels by an operation's name, and takes a layer to do the same in every step.
Tests show that to be right for the source whose fingerprints are in checked.json. Whatever has been
edited since runs as it is written. A fingerprint covers a function with the helpers, classes and
tables that it uses in its own folder, but not their comments or layout.

Once the tests agree with an edit, this renews the file:  python -m darkpy.engine.checked
"""

import ast
import hashlib
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

RECORD, PACKAGE = Path(__file__).with_suffix(".json"), Path(__file__).parents[1]
FILES = "ops/*.py", "layers/*.py", "network/loops.py", "network/inputs.py"
PASSES = "forward_", "backward_", "update_", "normalise_images"
# By module. They are read now, as they are imported, since a file may be edited during a run.
SOURCES = {
    f"darkpy.{path.parent.name}.{path.stem}": path.read_text("utf-8-sig")
    for pattern in FILES
    for path in sorted(PACKAGE.glob(pattern), key=lambda path: path.name)
}


def is_checked(function: Any) -> bool:
    name = f"{function.__module__}.{getattr(function, '__qualname__', '')}"
    return name in recorded() and name not in edited()


@cache
def recorded() -> dict[str, str]:
    return json.loads(RECORD.read_bytes())


@cache
def edited() -> dict[str, str]:
    """The fingerprints that differ from the record. As a rule one digest shows that none does."""
    if _digest(SOURCES) == recorded()["all files"]:
        return {}
    return {name: new for name, new in _fingerprints().items() if new != recorded().get(name)}


def new_record() -> dict[str, str]:
    return {"all files": _digest(SOURCES)} | _fingerprints()


def _fingerprints() -> dict[str, str]:
    """Of each operation, and of each function that makes up a pass."""
    modules = {module: ast.parse(text).body for module, text in SOURCES.items()}
    structure_of = cache(_structure)
    found = {}
    for module, statements in modules.items():
        for function in (x for x in statements if isinstance(x, ast.FunctionDef)):
            decorators = {name for x in function.decorator_list for name in _names_in(x)}
            if "operation" in decorators or function.name.startswith(PASSES):
                used = _used_by(modules, module, function.name, set())
                found[f"{module}.{function.name}"] = _digest(list(map(structure_of, used)))
    return found


def _used_by(
    modules: dict[str, list[ast.stmt]], module: str, name: str, seen: set[tuple[str, str]]
) -> Iterator[ast.AST]:
    """The statements that make a module's global name what it is, and those that they need."""
    if (module, name) in seen:
        return
    seen.add((module, name))
    for statement in modules[module]:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            origin = getattr(statement, "module", None) or ""
            for alias in (x for x in statement.names if (x.asname or x.name) == name):
                yield alias
                if origin in modules and origin.split(".")[1] == module.split(".")[1]:
                    yield from _used_by(modules, origin, alias.name, seen)
        elif _may_define(statement, name):
            yield statement
            for other in _names_in(statement):
                yield from _used_by(modules, module, other, seen)


def _may_define(statement: ast.stmt, name: str) -> bool:
    """Any but a plain definition may change what it mentions, as `TABLE.update(...)` does."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return statement.name == name
    parts = statement.targets if isinstance(statement, ast.Assign) else [statement]
    return any(name in _names_in(part) for part in parts)


@cache
def _names_in(node: ast.AST) -> list[str]:
    return sorted({x.id for x in ast.walk(node) if isinstance(x, ast.Name)})


def _structure(node: Any) -> Any:
    """A syntax tree as plain data. It is alike in all versions of Python, unlike `ast.dump`."""
    if isinstance(node, list):
        return [_structure(item) for item in node if not _is_only_text(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = {key: _structure(x) for key, x in ast.iter_fields(node) if x not in (None, [])}
        return type(node).__name__, fields
    return node


def _is_only_text(node: Any) -> bool:
    """A docstring, or one of the empty parts that some versions put into an f-string."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.Constant) and node.value == "")


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


if __name__ == "__main__":
    RECORD.write_bytes(json.dumps(new_record(), indent=2).encode() + b"\n")
