"""Replacing a file atomically."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacement_for(path: Path) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` unless the block raises.

    A symbolic link is followed. An existing file keeps its mode, and a new one gets the umask's.
    """
    target = Path(os.path.realpath(path))
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if old is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    # A private folder hides the new content, and also holds any temporary file of the writer's own.
    try:
        folder = tempfile.mkdtemp(prefix=".lowmm-", dir=target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        new = Path(folder, target.name)
        new.touch()
        status = old or new.stat()
        yield new
        with new.open("rb") as file:
            os.fsync(file.fileno())
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):  # only root may give a file away
                os.chown(new, owner, group)
        new.chmod(status.st_mode)
        new.replace(target)
    finally:
        shutil.rmtree(folder)
