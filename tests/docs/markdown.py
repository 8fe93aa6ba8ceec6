"""The little of Markdown that the checks need: fences, headings and links."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator
from urllib.parse import unquote


@dataclass
class Fence:
    line: int
    kind: str  # the words after the backticks, less file=
    file: str  # the name to save it under, or empty
    text: str = ""


@dataclass
class Page:
    fences: list[Fence] = field(default_factory=list)
    prose: list[tuple[int, str]] = field(default_factory=list)
    unclosed: Fence | None = None


def read_page(path: Path) -> Page:
    page = Page()
    indent = marker = ""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if page.unclosed and line.strip() == marker:
            page.fences.append(page.unclosed)
            page.unclosed = None
        elif page.unclosed:
            page.unclosed.text += line.removeprefix(indent) + "\n"
        elif opening := re.fullmatch(r"(\s*)(`{3,}|~{3,})([^`]*)", line):
            indent, marker, info = opening.groups()
            kind, _, file = info.partition("file=")
            page.unclosed = Fence(number, " ".join(kind.split()), file.strip())
        else:
            page.prose.append((number, line))
    return page


def anchors(path: Path) -> set[str]:
    """The fragments that GitHub makes of a page's headings."""
    found: set[str] = set()
    for _, line in read_page(path).prose:
        if heading := re.match(r"#+ +(.*)", line):
            words = re.sub(r"\]\(.*?\)", "", heading[1]).strip().lower()
            stem = name = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
            repeat = 0
            while name in found:
                repeat += 1
                name = f"{stem}-{repeat}"
            found.add(name)
    return found


def broken_links(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in read_page(path).prose:
        line = re.sub(r"`[^`]*`", "", line)
        for target in re.findall(r"\]\(([^)\s]+)", line) + re.findall(r"^\[.+\]: +(\S+)", line):
            if re.match(r"[a-z]+:", target):
                continue
            name, _, fragment = unquote(target).partition("#")
            file = path.parent / name if name else path
            if name.startswith("/") or not file.exists():
                yield number, f"{target} is not a file of the project"
            elif fragment and file.suffix == ".md" and fragment not in anchors(file):
                yield number, f"{target} names no heading"


def project_files(source: Path) -> Iterator[Path]:
    for directory, folders, files in os.walk(source):
        if "CMakeCache.txt" in files:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name == ".ci" or not name.startswith(".")]
        yield from (Path(directory, name) for name in files)
