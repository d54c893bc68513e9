"""Tells the untracked files that a source may use from those that merely lie in it, such as a report."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from watchd.builds.studies import studies_among
from watchd.records.builds import Source, SourceFile

_COMPILED = re.compile(
    r".*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|metal|pyx|rs|s|mk|cmake)|(.*/)?(makefile|cmakelists\.txt|cargo\.toml)", re.I
)
_WORD = re.compile(rb"[\w.+\x80-\xff-]+")
_IMPORT = re.compile(rb"\bfrom +[\w.]+ +import +\([^)]*|^.*(?:import|include).*", re.MULTILINE)


def strays_among(blobs: Path, source: Source, files: Iterable[SourceFile], untracked: Collection[str]) -> set[str]:
    """Those that are no study, that no build command may compile, and that no code imports or names."""
    told = os.fsencode(" ".join((*source.commands, source.requirements or "")))
    words, modules = set(_WORD.findall(told)), set(re.findall(rb"\w+", told))

    def used(name: str) -> bool:
        path = PurePosixPath(name)
        module = (path.parent if path.stem in ("__init__", "__main__") else path).name.partition(".")[0]
        imported = path.suffix in (".py", ".so") and os.fsencode(module) in modules
        compiled = bool(source.commands and _COMPILED.fullmatch(name))
        named = {os.fsencode(path.name), os.fsencode(path.suffix)} & words  # a bare suffix: "*.json", f"{gpu}.json"
        return bool(studies_among([name]) or imported or compiled or named)

    strays, digests = set(untracked), {file.path: file.digest for file in files}
    unread = digests.keys() - strays
    while strays and (unread := unread | set(filter(used, strays))):
        strays -= unread
        for name in unread if strays else ():
            if (digest := digests.get(name)) and (name.endswith((".py", ".sh")) or _COMPILED.fullmatch(name)):
                words.update(_WORD.findall(text := (blobs / digest).read_bytes()))
                modules.update(re.findall(rb"\w+", b" ".join(_IMPORT.findall(text))))
        unread = set()
    return strays
