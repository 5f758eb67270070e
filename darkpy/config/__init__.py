"""Cfg files: finding them, reading them, and writing them out again."""

from darkpy.config.options import NetOptions
from darkpy.config.parser import (
    Config,
    bundled_cfgs,
    cfg_names,
    find_cfg,
    load_config,
    parse_config,
)
from darkpy.config.section import Section

__all__ = [
    "Config",
    "NetOptions",
    "Section",
    "bundled_cfgs",
    "cfg_names",
    "find_cfg",
    "load_config",
    "parse_config",
]
