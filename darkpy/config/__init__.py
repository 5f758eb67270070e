"""Cfg files: finding them, reading them, and writing them out again."""

# ruff: noqa: F401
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
