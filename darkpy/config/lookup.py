"""Which file a CFG argument means."""

from pathlib import Path

from darkpy.config.section import suggest
from darkpy.errors import DarkpyError, log


def bundled_cfgs() -> dict[str, Path]:
    """The cfgs that come with darkpy: inside the package if installed, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "cfg" if (package / "cfg").is_dir() else package.parent / "cfg"
    return {path.stem: path for path in sorted(folder.glob("*.cfg"))}


def cfg_names() -> set[str]:
    return {*bundled_cfgs(), *(cfg.stem for cfg in Path("cfg").glob("*.cfg"))}


def find_cfg(path_or_name: str | Path) -> Path:
    """The file itself, else cfg/NAME.cfg, else the bundled cfg of that name."""
    path = Path(path_or_name).expanduser()
    if path.is_file():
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
