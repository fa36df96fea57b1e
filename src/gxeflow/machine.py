"""What this process may use of its machine: memory, cores, and somewhere to keep compiled kernels."""

import os
from contextlib import suppress
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_bytes() -> int:
    """The machine's memory, or the lowest limit of this process's cgroups, as under Slurm or in a container."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # of versions 1 and 2
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # no such file, or `max`
                limits.append(int((CGROUPS / controllers / folder / name).read_text()))
    return min(limits)


def let_idle_threads_sleep() -> None:
    """Keep idle threads of torch and OpenBLAS from taking the cores. They read this when they are imported."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # as a power of two, in cycles
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")


def find_room_for_caches() -> None:
    """Point caches to a temporary folder if the usual one cannot be written.

    Numba, Triton and Snakemake fail if they cannot write under the home folder, which a container may lack.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111, which never raises
    with suppress(OSError):
        if cache.is_absolute():  # it is not, for a user who has no home
            cache.mkdir(parents=True, exist_ok=True)
            if os.access(cache, os.W_OK):
                return
    import tempfile  # every job's command comes here, and few go further

    spare = Path(tempfile.gettempdir(), f"gxeflow-cache-{os.getuid()}")
    spare.mkdir(mode=0o700, exist_ok=True)
    if spare.lstat().st_uid != os.getuid():  # code is loaded from it
        spare = Path(tempfile.mkdtemp(prefix="gxeflow-cache-"))
    os.environ["XDG_CACHE_HOME"] = str(spare)
    for name in ("TRITON_HOME", "MPLCONFIGDIR"):
        os.environ.setdefault(name, str(spare))
