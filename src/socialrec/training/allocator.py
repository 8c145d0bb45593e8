"""Reusing freed memory between training steps, without changing the allocator's settings."""

import ctypes
import functools
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from socialrec.core.memory import GB, find_system_memory_limit

BLOCK_SIZE = 31 * 2**20
"""Just below the highest value of glibc's dynamic mmap threshold, which is 32 MiB."""
RESERVED_FRACTION = 0.7
MAX_RESERVED_BYTES = 128 * GB
MADV_HUGEPAGE, MADV_NOHUGEPAGE = 14, 15


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep glibc from returning freed blocks to the kernel for the duration of the block.

    Each step frees tensors that the next one allocates again, and the page faults cost as much as
    the arithmetic. `mallopt` would prevent them, but it disables glibc's dynamic thresholds for
    the life of the process. So this grows the heap by untouched blocks and frees all but the last.
    glibc serves requests of any size from the resulting free chunk, and cannot trim it, because
    it is not at the top of the heap.
    """
    if (
        platform.libc_ver()[0] != "glibc"
        or _read_kernel_setting("/proc/sys/vm/overcommit_memory") == "2"
    ):
        yield  # under strict overcommit, untouched blocks would count against other processes
        return
    libc = _load_libc()
    libc.free(libc.malloc(BLOCK_SIZE))  # raises the mmap threshold, as freeing any large array does
    byte_count = min(RESERVED_FRACTION * find_system_memory_limit().byte_count, MAX_RESERVED_BYTES)
    blocks = list(
        filter(None, (libc.malloc(BLOCK_SIZE) for _ in range(int(byte_count / BLOCK_SIZE))))
    )
    # On large data most reads miss the TLB without huge pages.
    _advise_blocks(blocks, MADV_HUGEPAGE)
    _free_blocks(blocks[:-1])
    try:
        yield
    finally:
        _advise_blocks(blocks, MADV_NOHUGEPAGE)
        _free_blocks(blocks[-1:])


def _free_blocks(blocks: list[int]) -> None:
    libc = _load_libc()
    for address in blocks:
        libc.free(address)
    libc.malloc_trim(0)


def _advise_blocks(blocks: list[int], advice: int) -> None:
    """Call madvise only in mode `madvise`, where MADV_NOHUGEPAGE exactly undoes MADV_HUGEPAGE."""
    if "[madvise]" in _read_kernel_setting("/sys/kernel/mm/transparent_hugepage/enabled"):
        for address in blocks:
            offset = address % mmap.PAGESIZE
            _load_libc().madvise(address - offset, BLOCK_SIZE + offset, advice)


def _read_kernel_setting(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text().strip()
    return ""


@functools.cache
def _load_libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    libc.free.argtypes, libc.free.restype = [ctypes.c_void_p], None
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return libc
