"""Names without spaces for folders that compilers are told of. Inductor and ninja split a path at each space."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from watchd.errors import Failure
from watchd.records.builds import digest_of

_SPECIAL = re.compile(r"[\s'\"\\$]")


def plainly(path: Path, root: Path) -> Path:
    """`path`, which lies under `root`; by way of a link to `root`, if that has such a letter."""
    if not _SPECIAL.search(str(root)) or not path.is_relative_to(root):
        return path
    temporary = os.environ.get("TMPDIR") or "/tmp"
    links = Path("/tmp" if _SPECIAL.search(temporary) else temporary, f"watchd-links-{os.getuid()}")
    links.mkdir(0o700, exist_ok=True)
    # Workers load compiled code through it, so nobody else may be able to point it elsewhere.
    found = links.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise Failure(f"{links} is not this user's alone; delete it, or set $TMPDIR")
    link = links / digest_of(str(root))[:16]
    with suppress(FileExistsError):
        link.symlink_to(root)
    return link / path.relative_to(root)
