"""The first code on a machine: it says what the machine lacks, takes files in, and starts watchd.

It is sent as text, to a Python that may be too old and has nothing installed: so it keeps to the standard library,
and to syntax that lets an old one say its version.
"""

import hashlib
import json
import os
import platform
import secrets
import shutil
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

MAGIC = b"\n--- watchd ---\n"
UNUSED_DAYS = 30  # after which a kit is deleted
ABANDONED_DAYS = 90  # and a project's folder


def look(folder: Path, request: "dict[str, Any]") -> "dict[str, Any]":
    found: dict[str, Any] = {"python": platform.python_version(), "folder": str(folder)}
    if sys.version_info[:2] < tuple(request["oldest"]):
        return found
    from importlib import metadata

    blobs, kits = folder / request["blobs"], folder / "kits"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found["platform"] = [sys.platform, platform.machine(), platform.libc_ver()[1] or platform.mac_ver()[0]]
    found["kits"] = [path.name for path in kits.glob("[!.]*")]
    found["packages"] = {name: one.version for name in request["packages"] for one in metadata.distributions(name=name)}
    for project in folder.glob("projects/*"):
        with suppress(OSError):
            if time.time() - (project / ".watchd" / "errands").stat().st_mtime > ABANDONED_DAYS * 86400:
                shutil.rmtree(project)
    found["lacking"] = [digest for digest in request["digests"] if _digest(blobs / digest) != digest]
    return found


def _digest(path: Path) -> "str | None":
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def put(folder: Path, request: "dict[str, Any]", stream: "IO[bytes]") -> "dict[str, Any]":
    """Each file, and each kit, appears whole or not at all."""
    incoming = folder / "kits" / (".incoming-" + secrets.token_hex(6))
    try:
        with tarfile.open(fileobj=stream, mode="r|gz") as archive:
            for member in archive:
                path, source = incoming / member.name, archive.extractfile(member)
                assert source and ".." not in path.parts
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(source, file)
                path.chmod(member.mode)
        for kit in list(incoming.glob("kits/*")):
            try:
                kit.rename(folder / "kits" / kit.name)
            except OSError:
                if not (folder / "kits" / kit.name).exists():
                    raise
                shutil.rmtree(kit)  # another was quicker: hosts often share a home
        for path in [path for path in incoming.rglob("*") if path.is_file()]:
            target = folder / path.relative_to(incoming)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    finally:
        shutil.rmtree(incoming, ignore_errors=True)
    for kit in (folder / "kits").iterdir():
        with suppress(OSError):  # another's incoming folder may go at any moment
            if kit.name in request["kits"]:
                os.utime(kit)
            elif time.time() - kit.stat().st_mtime > UNUSED_DAYS * 86400:
                shutil.rmtree(kit)
    return {}


def main(request: "dict[str, Any]") -> None:
    folder = Path(request["folder"]).expanduser().absolute()
    if request["do"] == "run":
        sys.path[:0] = [str(folder / "kits" / kit) for kit in request["kits"]]
        from watchd.service.machines.host import serve

        serve(folder / request["errand"], request["through_files"])
    answer = look(folder, request) if request["do"] == "look" else put(folder, request, sys.stdin.buffer)
    sys.stdout.buffer.write(MAGIC + json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes() if sys.argv[1:] else sys.stdin.buffer.readline()))
