"""Puts the `paracell` command in the wheel. It is `PARACELL_PROGRAM`, or else is built."""

import json
import os
import shutil
import subprocess
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build(folder: str) -> str:
    if not shutil.which("cargo"):
        raise SystemExit("paracell is built by cargo, which isn't on PATH: install Rust first")
    words = "cargo build --locked --release --bin=paracell --message-format=json-render-diagnostics"
    lines = subprocess.check_output(words.split(), cwd=folder).splitlines()
    return str(next(filter(None, (json.loads(line).get("executable") for line in lines))))


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        program = os.environ.get("PARACELL_PROGRAM") or build(self.root)
        build_data["force_include"][os.path.abspath(program)] = "paracell/bin/paracell"
        build_data.update(pure_python=False, tag="py3-none-linux_x86_64")
