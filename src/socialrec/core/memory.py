"""Memory limits: refusing a job that exceeds one, and explaining a failed allocation."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from socialrec.core.errors import SocialrecError
from socialrec.core.polars_pool import is_pool_running

if sys.platform != "win32":
    import resource

GB = 2**30
LIMIT_VARIABLE = "SOCIALREC_MEMORY_GB"
MIN_REPORTED_FRACTION = 0.05
THREAD_POOL_BYTES = 0.75 * GB
PROCESS_DIRECTORY = Path("/proc/self")
# torch, the dynamic loader and the thread libraries have no exception type for these.
GPU_ALLOCATION_FAILURE = re.compile(r"CUDA.* out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC")
HOST_ALLOCATION_FAILURE = re.compile(r"can(no|')t allocate memory|bad_alloc", re.IGNORECASE)
ADDRESS_SPACE_FAILURE = re.compile(
    r"failed to map segment|cannot map zero-fill pages|can't start new thread"
    r"|Resource temporarily unavailable"
)


class MemoryLimit(NamedTuple):
    byte_count: float
    source: str

    def __str__(self) -> str:
        return f"{self.byte_count / GB:,.1f} GB ({self.source})"


def check_memory(job: str, bytes_by_advice: Mapping[str, float]) -> None:
    """Raise if `job` exceeds the limit. Each part's key is the advice that would reduce it."""
    if not os.environ.get(LIMIT_VARIABLE):
        _check_address_space()
    total, limit = sum(bytes_by_advice.values()), find_memory_limit()
    if total > limit.byte_count:
        parts = sorted(bytes_by_advice.items(), key=lambda part: -part[1])
        summary = "; ".join(
            f"{advice} ({byte_count / GB:,.1f} GB)"
            for advice, byte_count in parts
            if byte_count > MIN_REPORTED_FRACTION * total
        )
        raise SocialrecError(
            f"{job} needs about {total / GB:,.1f} GB of memory, and the limit is {limit}. "
            f"To reduce it, largest part first: {summary}. {LIMIT_VARIABLE} overrides the limit"
        )


def find_memory_limit() -> MemoryLimit:
    """Return the limit in `LIMIT_VARIABLE`, or else the lowest that the system enforces."""
    if not (text := os.environ.get(LIMIT_VARIABLE)):
        return find_system_memory_limit()
    with suppress(ValueError):
        if float(text) > 0:
            return MemoryLimit(float(text) * GB, LIMIT_VARIABLE)
    raise SocialrecError(f"{LIMIT_VARIABLE} must be a number above 0, not {text!r}")


def find_system_memory_limit() -> MemoryLimit:
    physical = MemoryLimit(psutil.virtual_memory().total, "physical memory")
    return min([physical, *_read_cgroup_limits(), *_read_resource_limits()])


def describe_allocation_failure(error: BaseException) -> str | None:
    """Return one line that names the exhausted memory, or None if `error` has another cause."""
    message = str(error)
    if isinstance(error, SocialrecError):
        return None
    if GPU_ALLOCATION_FAILURE.search(message):
        return "out of GPU memory; free the GPU, lower train.batch_size or model.d, or use the CPU"
    if isinstance(error, MemoryError) or HOST_ALLOCATION_FAILURE.search(message):
        return f"out of memory; the limit is {find_system_memory_limit()}"
    if ADDRESS_SPACE_FAILURE.search(message) and (limit := min(_read_resource_limits(), default=0)):
        return f"out of memory; the limit is {limit}"
    return None


def _check_address_space() -> None:
    """Raise if `ulimit -v` would make polars abort or hang while it starts its threads.

    Once they run, allocators have reserved most of the address space that was left.
    """
    if sys.platform == "linux" and "polars" in sys.modules and not is_pool_running():
        limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        required = psutil.Process().memory_info().vms + THREAD_POOL_BYTES
        if limit != resource.RLIM_INFINITY and limit < required:
            raise SocialrecError(
                f"ulimit -v {limit // 1024} is too low: the libraries and their threads need "
                f"about {required / GB:,.1f} GB of address space. "
                f"{LIMIT_VARIABLE} overrides the limit"
            )


def _read_resource_limits() -> Iterator[MemoryLimit]:
    """Yield each ulimit, less the mappings that count against it and are not resident."""
    if sys.platform == "win32":
        return
    for resource_id, flag, field in (
        (resource.RLIMIT_AS, "v", "vms"),
        (resource.RLIMIT_DATA, "d", "data"),
    ):
        limit, _ = resource.getrlimit(resource_id)
        if limit != resource.RLIM_INFINITY:
            usage = psutil.Process().memory_info()
            not_resident = max(getattr(usage, field, 0) - usage.rss, 0)
            source = f"what mappings leave of ulimit -{flag} {limit // 1024}"
            yield MemoryLimit(max(limit - not_resident, 0), source)


def _read_cgroup_limits() -> Iterator[MemoryLimit]:
    """Yield the limit of this process's cgroup and of each ancestor, for cgroups v1 and v2."""
    try:
        memberships = (PROCESS_DIRECTORY / "cgroup").read_text(errors="replace").splitlines()
        mounts = (PROCESS_DIRECTORY / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return
    cgroups: dict[str, Path] = {}
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        cgroups |= dict.fromkeys(controllers.split(","), Path(path))
    for fields in (line.split(" ") for line in mounts):
        mount_root, mount_point, file_system, options = *fields[3:5], fields[-3], fields[-1]
        if file_system == "cgroup2":
            cgroup, file_name = cgroups.get(""), "memory.max"
        elif file_system == "cgroup" and "memory" in options.split(","):
            cgroup, file_name = cgroups.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        if cgroup and cgroup.is_relative_to(mount_root):
            relative = cgroup.relative_to(mount_root)
            for ancestor in (relative, *relative.parents):
                limit_file = Path(mount_point, ancestor, file_name)
                with suppress(OSError, ValueError):  # absent, or "max"
                    yield MemoryLimit(int(limit_file.read_text()), f"cgroup {limit_file}")
