#!/usr/bin/python3
"""Writes the table of values in the chart's README, from the schema and values.yaml."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

CHART = Path(__file__).resolve().parents[2] / "charts/verbshare"
MARK = "<!-- tests/chart/readme.py writes the rest, from values.schema.json and values.yaml. -->\n"
LONGEST_DEFAULT = 64


def rows(schema: dict[str, Any], defaults: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """A value with a description is a row. Any other is a section of such values."""
    for key, value in schema["properties"].items():
        if "description" not in value:
            assert "properties" in value, f"{prefix}{key} needs a description in the schema"
            yield from rows(value, defaults.get(key, {}), f"{prefix}{key}.")
            continue
        default = f"`{json.dumps(defaults[key])}`" if key in defaults else ""
        if len(default) > LONGEST_DEFAULT:
            default = "see [values.yaml](values.yaml)"
        choices = ", ".join(f"`{word}`" for word in value.get("enum", []) if isinstance(word, str))
        meaning = value["description"] + (f" One of {choices}." if choices else "")
        yield f"| `{prefix}{key}` | {default} | {meaning} |\n"


def current_readme() -> str:
    schema = json.loads((CHART / "values.schema.json").read_text())
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    introduction, _ = (CHART / "README.md").read_text().split(MARK)
    return f"{introduction}{MARK}\n| Value | Default | Meaning |\n|---|---|---|\n" + "".join(rows(schema, defaults))


if __name__ == "__main__":
    (CHART / "README.md").write_text(current_readme())
