"""Copying an output's permissions to the version that replaces it."""

import os
import shutil
import stat
import sys
from contextlib import suppress
from pathlib import Path


def copy_tree_permissions(previous: Path, staged: Path) -> None:
    """Copy permissions by relative path. A new file gets no access that a previous file denied."""
    shared_access = 0o777
    for entry in previous.rglob("*"):
        with suppress(FileNotFoundError):
            if stat.S_ISREG(mode := entry.stat().st_mode):
                shared_access &= mode | stat.S_IRWXU
    for entry in sorted([staged, *staged.rglob("*")], reverse=True):
        if not copy_permissions(previous / entry.relative_to(staged), entry) and entry.is_file():
            entry.chmod(entry.stat().st_mode & shared_access)


def copy_permissions(previous: Path, staged: Path) -> bool:
    """Copy the owner, group, mode and ACL. Return False if `previous` does not exist."""
    try:
        if not previous.exists() or previous.is_dir() != staged.is_dir():
            return False
        status = previous.stat()
        if sys.platform == "linux":
            with suppress(OSError):  # an ACL inherited from the parent directory
                os.removexattr(staged, "system.posix_acl_access")
        shutil.copystat(previous, staged)
    except FileNotFoundError:  # a concurrent writer has removed it
        return False
    os.utime(staged)  # copystat also copies the modification time
    if sys.platform != "win32":
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(staged, *owner)
        if staged.stat().st_gid != status.st_gid:
            staged.chmod(status.st_mode & ~stat.S_IRWXG)
    return True
