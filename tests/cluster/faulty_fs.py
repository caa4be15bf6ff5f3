"""A FUSE view of a folder with one habit of network filesystems, on cue: faulty_fs.py FAULT FOLDER MOUNT

late    a name in a job directory, or one that ends in .new, is not there until some time after it is first asked for
stale   every other handle that is opened for reading goes stale
flush   what is written to the first file is lost, and the next fsync or close says so
close   the same, but only a close says so
full    every write is lost, and a close says that the quota is used up
slow-read, slow-write, slow-flush   each of these takes some time

It prints a line each time that the fault acts.
"""

import errno
import os
import sys
import time
from collections import Counter
from typing import Any, NoReturn

from fusepy import FUSE, FuseOSError, Operations  # type: ignore[import-not-found]

DELAY = 0.5
SLOWNESS = {"slow-read": 0.02, "slow-write": 0.04, "slow-flush": 1.0}


class FaultyFolder(Operations):  # type: ignore[misc]
    def __init__(self, fault: str, folder: str) -> None:
        self.fault, self.folder = fault, folder
        self.visible_at: dict[str, float] = {}
        self.opens: Counter[str] = Counter()
        self.stale: set[int] = set()
        self.losing: set[int] = set()
        self.has_told = False

    def __call__(self, operation: str, path: str, *arguments: Any) -> Any:
        return super().__call__(operation, self.folder + (path or ""), *arguments)

    def act(self, path: str, code: int) -> NoReturn:
        print(f"injected {errno.errorcode[code]} on {path}", flush=True)
        raise FuseOSError(code)

    def linger(self, fault: str) -> None:
        if self.fault == fault:
            print(f"injected {fault}", flush=True)
            time.sleep(SLOWNESS[fault])

    def getattr(self, path: str, handle: int | None = None) -> dict[str, Any]:
        status = os.fstat(handle) if handle else os.lstat(path)
        is_new = path.startswith(f"{self.folder}/.marla/") or path.endswith(".new")
        if self.fault == "late" and is_new and not handle:
            now = time.monotonic()
            if now < self.visible_at.setdefault(path, now + DELAY):
                self.act(path, errno.ENOENT)
        plain = {key: getattr(status, key) for key in ("st_mode", "st_nlink", "st_size", "st_uid", "st_gid")}
        return plain | {key: getattr(status, f"{key}_ns") for key in ("st_atime", "st_mtime", "st_ctime")}

    use_ns = True

    def readdir(self, path: str, handle: int) -> list[str]:
        return [".", "..", *os.listdir(path)]

    def mkdir(self, path: str, mode: int) -> None:
        os.mkdir(path, mode)
        self.visible_at[path] = 0

    def unlink(self, path: str) -> None:
        os.unlink(path)

    def create(self, path: str, mode: int, info: object = None) -> int:
        self.visible_at[path] = 0
        return os.open(path, os.O_RDWR | os.O_CREAT, mode)

    def open(self, path: str, flags: int) -> int:
        handle = os.open(path, flags)
        if self.fault == "stale" and flags & os.O_ACCMODE == os.O_RDONLY:
            self.opens[path] += 1
            if self.opens[path] % 2:
                self.stale.add(handle)
        return handle

    def read(self, path: str, size: int, offset: int, handle: int) -> bytes:
        self.linger("slow-read")
        if handle in self.stale:
            self.act(path, errno.ESTALE)
        return os.pread(handle, size, offset)

    def write(self, path: str, data: bytes, offset: int, handle: int) -> int:
        self.linger("slow-write")
        if self.fault == "full" or self.fault in ("flush", "close") and not self.has_told:
            self.losing.add(handle)
            return len(data)
        return os.pwrite(handle, data, offset)

    def truncate(self, path: str, length: int, handle: int | None = None) -> None:
        os.truncate(path, length)

    def fsync(self, path: str, data_only: int, handle: int) -> None:
        self.linger("slow-flush")
        if self.fault == "flush":
            self.flush(path, handle)

    def flush(self, path: str, handle: int) -> None:
        if handle in self.losing:
            self.losing.remove(handle)
            self.has_told = True
            self.act(path, errno.EDQUOT if self.fault == "full" else errno.EIO)

    def release(self, path: str, handle: int) -> None:
        self.stale.discard(handle)
        self.losing.discard(handle)
        os.close(handle)


if __name__ == "__main__":
    fault, folder, mount = sys.argv[1:]
    uncached = {"direct_io": True, "attr_timeout": 0, "entry_timeout": 0, "big_writes": True}
    FUSE(
        FaultyFolder(fault, folder),
        mount,
        foreground=True,
        nothreads=fault not in SLOWNESS,
        allow_other=True,
        **uncached,
    )
