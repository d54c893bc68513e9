"""The text of a lock: requirements resolved to one version each, as uv reads them."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from watchd.config.decoding import decode_text
from watchd.errors import BadInput
from watchd.files import digest_of_file
from watchd.host.interpreters import package_name

MAX_BYTES = 1 << 20
MOST_FILES = 100
FROM = "  # from "  # and then name=url, for a package that pyproject.toml ties to an index
_INCLUDE = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S.*?)\s*(?:\s#.*)?$", re.MULTILINE)
_PIN = re.compile(r"\s*([\w.-]+)(?:\[[^]]*\])?\s*===?\s*([^\s;]+)")
_EXPORTS = {"uv.lock": "uv export", "poetry.lock": "poetry export", "Pipfile.lock": "pipenv requirements"}

Texts = Mapping[Path, str]


def requirement_texts(file: Path) -> dict[Path, str]:
    """The file and those that it includes. uv reports one that is missing."""
    texts: dict[Path, str] = {}
    waiting = [file]
    while waiting:
        if (path := waiting.pop().resolve()) in texts or not path.is_file():
            continue
        if path.stat().st_size > MAX_BYTES or len(texts) == MOST_FILES:
            raise BadInput(f"{file.name}: requirements may be {MOST_FILES} files of {MAX_BYTES >> 20} MiB each at most")
        texts[path] = decode_text(path.read_bytes())
        waiting += [path.parent / name for name in _INCLUDE.findall(texts[path])]
    return texts


def refuse_other_tools(file: Path, texts: Texts) -> None:
    """uv would stumble over these, or take them for no requirements at all."""
    poetry = any("project" not in table and "poetry" in table.get("tool", {}) for table in _pyprojects(texts))
    if command := _EXPORTS.get("poetry.lock" if poetry else file.name):
        raise BadInput(
            f"watchd.toml: environment.requirements names {file.name}, which is neither a requirements file nor a "
            f"pyproject.toml with a [project] table; `{command}` writes one"
        )


def has_option(texts: Texts, option: str) -> bool:
    return any(re.search(rf"^\s*{option}(\s|$)", text, re.MULTILINE) for text in texts.values())


def _pyprojects(texts: Texts) -> Iterator[dict[str, Any]]:
    for path, text in texts.items():
        if path.name == "pyproject.toml":
            with suppress(tomllib.TOMLDecodeError):  # uv says where
                yield tomllib.loads(text)


def local_path(line: str, tree: Path) -> Path | None:
    """The file or folder that a resolved line installs from, if it names one."""
    target = re.sub(r"\[[\w,.-]*\]$", "", line.removeprefix("-e ").rpartition(" @ ")[2].partition(" ; ")[0].strip())
    target = target.replace("${PROJECT_ROOT}", str(tree))
    if target.startswith("file:"):
        return tree / unquote(re.sub("^file:(//)?", "", target).partition("#")[0])
    return None if target.startswith(("-", "#")) or "==" in target or "://" in target else tree / target


def lock_lines(resolved: str, texts: Texts, tree: Path, root: Path) -> Iterator[str]:
    """What is kept of uv's answer to `texts`, with what it leaves out. `tree` is a copy of the project at `root`."""
    if has_option(texts, "--no-index"):  # or a public package could stand in for a private one of its name
        yield "--no-index"
    hashes, indexes = _hashes(texts), _named_indexes(texts)
    for line, origin in re.findall(r"^([^#\s].*?)\s*$(?:\n\s+# from (\S+))?", resolved, re.MULTILINE):
        if line.startswith("--"):
            yield from _option(line, texts, (tree, root))
        elif (path := local_path(line, tree)) is None:
            pin, index = _PIN.match(line), indexes.get(_bare(origin))
            digests = hashes.get((package_name(pin[1]), pin[2]), []) if pin else []
            yield " ".join([line, *digests]) + (FROM + index if index else "")
        elif path.is_file():
            yield f"{line} --hash=sha256:{digest_of_file(path)}"
        elif not path.resolve().is_relative_to(tree.resolve()):
            raise BadInput(
                f"the requirement `{line}` is a folder outside the source, which a golden could not keep; "
                "name a wheel or a git URL of it, or link it into the project and add it to [source] import_paths"
            )
        # A folder of the source is not installed: each build has its own copy, and the environment is shared.


def _option(line: str, texts: Texts, tops: Sequence[Path]) -> Iterator[str]:
    option, _, value = line.partition(" ")
    # An index that only this machine's variables name may hold credentials, and is no part of the project.
    homes = [path.parent for path, text in texts.items() if (value.rstrip("/") or option) in text]
    folder = next((home / value for home in homes if (home / value).exists()), None)
    if option == "--find-links" and folder and not Path(value).is_absolute():
        # It counts from the file that names it, and in a lock from the top of the source.
        folder = Path(os.path.normpath(folder))
        inside = (f"./{folder.relative_to(top)}" for top in map(Path.resolve, tops) if folder.is_relative_to(top))
        yield f"{option} {next(inside, folder)}"
    elif homes:
        yield line


def _hashes(texts: Texts) -> dict[tuple[str, str], list[str]]:
    """By name and version. uv resolves without them, and checks them when it installs."""
    found: dict[tuple[str, str], list[str]] = {}
    for line in re.sub(r"\\\r?\n", " ", "\n".join(texts.values())).splitlines():
        if pin := _PIN.match(line):
            digests = re.findall(r"--hash[=\s]+(\w+:\w+)", line.partition(" #")[0])
            found.setdefault((package_name(pin[1]), pin[2]), []).extend(f"--hash={digest}" for digest in digests)
    return found


def _named_indexes(texts: Texts) -> dict[str, str]:
    """name=url by bare URL. uv has accepted these tables by now."""
    tables = (index for table in _pyprojects(texts) for index in table.get("tool", {}).get("uv", {}).get("index", ()))
    named = (index for index in tables if "name" in index and index.get("format") != "flat")
    return {_bare(index["url"]): f"{index['name']}={index['url']}" for index in named}


def _bare(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url).rstrip("/")


def by_index(lock: str) -> dict[str, str]:
    """The lock in parts that each install from one named index, or from the usual ones, under ""."""
    options = [line for line in lock.splitlines() if line.startswith("--")]
    parts: dict[str, list[str]] = {}
    for line in lock.splitlines():
        if line not in options:
            parts.setdefault(line.partition(FROM)[2], list(options)).append(line)
    return {index: "".join(f"{line}\n" for line in lines) for index, lines in parts.items()}


def locked_packages(lock: str) -> dict[str, str]:
    packages = {}
    for line in lock.splitlines():
        requirement, _, content = line.partition(" --hash=sha256:")
        if pin := _PIN.match(requirement):
            (name, version), content = pin.groups(), ""
        elif wheel := re.search(r"([\w.]+)-([^-/]+)-[^/]*\.whl", unquote(requirement)):
            name, version = wheel.groups()
        elif not line.startswith("--"):
            name, _, version = requirement.partition(" @ ")
            name, version = name.rpartition("/")[2], re.split("[/@]", version)[-1]
        else:
            continue
        packages[package_name(name)] = f"{version} ({content[:8]})".lstrip() if content else version
    return dict(sorted(packages.items()))


def with_lines(lock: str, other: str, names: Sequence[str]) -> str:
    """The lock, with these packages as the other has them, and with the options of both."""

    def named(line: str) -> bool:
        return not locked_packages(line).keys().isdisjoint(names)

    options = [line for line in (*lock.splitlines(), *other.splitlines()) if line.startswith("--")]
    # uv takes one main index, and the later lock knows where the later releases are.
    main = [line for line in options if line.startswith("--index-url")]
    kept = [line for line in lock.splitlines() if not named(line)]
    lines = dict.fromkeys([*options, *kept, *filter(named, other.splitlines())])
    return "".join(f"{line}\n" for line in lines if line not in main or line == main[-1])


def with_version(lock: str, name: str, version: str) -> str:
    """The package is taken from the same index, with no hashes."""
    line = next(line for line in lock.splitlines() if name in locked_packages(line))
    return lock.replace(f"{line}\n", f"{name}=={version}{''.join(line.partition(FROM)[1:])}\n")
