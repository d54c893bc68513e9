"""What a machine needs to run watchd: this very code, and the packages of its measuring part at these versions."""

import hashlib
import io
import os
import tarfile
import time
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import watchd
from watchd.builds.seals import is_whole, write_seal
from watchd.builds.venvs import run_uv
from watchd.errors import Failure
from watchd.files import children, locked, remove
from watchd.host.context import RunContext
from watchd.host.interpreters import BUNDLE_MARK, package_name
from watchd.records.builds import digest_of
from watchd.remote.bootstrap import UNUSED_DAYS

MEASURING = ("cronsim", "ml-dtypes", "msgspec", "numpy", "nvidia-ml-py", "pathspec", "psutil")
_GLIBC = (17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40)  # those that uv has a name for

Files = dict[str, Path | bytes]


def code() -> tuple[str, Files]:
    """Named by its content, so that a machine always runs the daemon's version."""
    package = Path(watchd.__file__).parent
    paths = sorted(path for path in package.rglob("*.py") if "shipped" not in path.relative_to(package).parts)
    texts = {f"watchd/{path.relative_to(package)}": path.read_bytes() for path in paths}
    name = "watchd-" + digest_of({path: hashlib.sha256(text).hexdigest() for path, text in texts.items()})[:16]
    return name, {f"bundles/{name}/{path}": text for path, text in texts.items()}


def lacking_packages(wanted: Sequence[str], installed: Mapping[str, str]) -> list[str]:
    ranges = {package_name(one.name): one.specifier for one in map(Requirement, metadata.requires("watchd") or ())}
    return [name for name in wanted if name not in installed or not ranges[name].contains(installed[name], True)]


def packages_name(wanted: Sequence[str], python: str, platform: Sequence[str]) -> str:
    return "packages-" + digest_of(_pins(wanted), python.split(".")[:2], _target(platform))[:16]


def packages(context: RunContext, wanted: Sequence[str], python: str, platform: Sequence[str]) -> Files:
    """Fetched here for the machine's platform, so that it needs neither pip nor a network."""
    name = packages_name(wanted, python, platform)
    folder = context.project.cache / "bundles" / name
    with locked(context.project.state / "bundles.lock"):  # machines of one platform share a bundle
        if not is_whole(folder):
            remove(folder)
            context.say(f"setting watchd up for Python {python} on {_target(platform)}")
            _fetch(context, folder, wanted, ["--python-version", python, "--python-platform", _target(platform)])
        folder.touch()
        for other in children(folder.parent):
            if time.time() - other.stat().st_mtime > UNUSED_DAYS * 86400:
                remove(other)
    paths = (Path(inner, file) for inner, _, files in os.walk(folder) for file in files)
    return {f"bundles/{name}/{path.relative_to(folder)}": path for path in paths if path.parent.name != "tests"}


def _fetch(context: RunContext, folder: Path, wanted: Sequence[str], target: Sequence[str]) -> None:
    partial = folder.with_name(".partial")
    remove(partial)
    partial.mkdir(parents=True)
    # Where a version has no build for that platform, the newest before it serves.
    pins = [pin.replace("==", "<=") for pin in _pins(wanted)]
    failed = "watchd's packages could not be fetched for it (or name a `python` that has them)"
    options = ["--only-binary=:all:", "--target", str(partial), *target]
    run_uv(context, context.project.root, failed, "pip", "install", *options, *pins)
    (partial / BUNDLE_MARK).touch()
    write_seal(partial.rename(folder))


def _pins(wanted: Sequence[str]) -> list[str]:
    return [f"{name}=={metadata.version(name)}" for name in wanted]


def _target(platform: Sequence[str]) -> str:
    system, processor, version = platform
    processor = {"arm64": "aarch64", "amd64": "x86_64"}.get(processor, processor)
    if system == "darwin":
        return f"{processor}-apple-darwin"
    if system != "linux":
        raise Failure(f"it runs {system}, and watchd runs on Linux and macOS")
    if not version.startswith("2."):
        return f"{processor}-unknown-linux-musl"
    minor = int(version.split(".")[1])
    return f"{processor}-manylinux_2_{max((known for known in _GLIBC if known <= minor), default=_GLIBC[0])}"


def pack(files: Files, archive: io.BufferedIOBase, context: RunContext) -> None:
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for name, content in files.items():
            context.tick()
            member, data = tarfile.TarInfo(name), content if isinstance(content, bytes) else content.read_bytes()
            member.size = len(data)
            member.mode = 0o755 if isinstance(content, Path) and os.access(content, os.X_OK) else 0o644
            tar.addfile(member, io.BytesIO(data))
