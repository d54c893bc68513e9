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

MAGIC = b"\n--- watchd ---\n"  # as in protocol.py, which is not here yet
UNUSED_DAYS = 30  # after which a bundle is deleted
ABANDONED_DAYS = 90  # and a project's folder


def probe(folder: Path, request: "dict[str, Any]") -> "dict[str, Any]":
    found: dict[str, Any] = {"python": platform.python_version(), "folder": str(folder)}
    if sys.version_info[:2] < tuple(request["oldest"]):
        return found
    from importlib import metadata

    blobs, bundles = folder / request["blobs"], folder / "bundles"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found["platform"] = [sys.platform, platform.machine(), platform.libc_ver()[1] or platform.mac_ver()[0]]
    found["bundles"] = [path.name for path in bundles.glob("[!.]*")]
    found["packages"] = {name: one.version for name in request["packages"] for one in metadata.distributions(name=name)}
    for project in folder.glob("projects/*"):
        with suppress(OSError):
            if time.time() - (project / ".watchd" / "tasks").stat().st_mtime > ABANDONED_DAYS * 86400:
                shutil.rmtree(project)
    found["lacking"] = [digest for digest in request["digests"] if _digest(blobs / digest) != digest]
    return found


def _digest(path: Path) -> "str | None":
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def put(folder: Path, request: "dict[str, Any]", stream: "IO[bytes]") -> "dict[str, Any]":
    """Each file, and each bundle, appears whole or not at all."""
    incoming = folder / "bundles" / (".incoming-" + secrets.token_hex(6))
    try:
        with tarfile.open(fileobj=stream, mode="r|gz") as archive:
            for member in archive:
                path, source = incoming / member.name, archive.extractfile(member)
                assert source and ".." not in path.parts
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(source, file)
                path.chmod(member.mode)
        for bundle in list(incoming.glob("bundles/*")):
            try:
                bundle.rename(folder / "bundles" / bundle.name)
            except OSError:
                if not (folder / "bundles" / bundle.name).exists():
                    raise
                shutil.rmtree(bundle)  # another was quicker: hosts often share a home
        for path in [path for path in incoming.rglob("*") if path.is_file()]:
            target = folder / path.relative_to(incoming)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    finally:
        shutil.rmtree(incoming, ignore_errors=True)
    for bundle in (folder / "bundles").iterdir():
        with suppress(OSError):  # another's incoming folder may go at any moment
            if bundle.name in request["bundles"]:
                os.utime(bundle)
            elif time.time() - bundle.stat().st_mtime > UNUSED_DAYS * 86400:
                shutil.rmtree(bundle)
    return {}


def main(request: "dict[str, Any]") -> None:
    folder = Path(request["folder"]).expanduser().absolute()
    if request["do"] == "run":
        sys.path[:0] = [str(folder / "bundles" / bundle) for bundle in request["bundles"]]
        from watchd.remote.server import serve

        serve(folder / request["task"], request.get("through_files", False))
    answer = probe(folder, request) if request["do"] == "probe" else put(folder, request, sys.stdin.buffer)
    sys.stdout.buffer.write(MAGIC + json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes() if sys.argv[1:] else sys.stdin.buffer.readline()))
