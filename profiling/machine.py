"""Describe the machine on which a latency is measured.

Linux gives more detail than other systems.
"""

import os
import platform
import re
from pathlib import Path


def _system_text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def cpu_name() -> str:
    """Return the board's name if it has one (a Raspberry Pi, a Jetson), or else the CPU's name."""
    model = re.search(r"^model name\s*: (.+)$", _system_text("/proc/cpuinfo"), re.MULTILINE)
    name = _system_text("/proc/device-tree/model") or (model[1] if model else "")
    return " ".join((name or platform.processor() or platform.machine()).split())


def describe_machine() -> dict[str, object]:
    return {
        "cpu": cpu_name(),
        "cpu_count": os.cpu_count(),
        "cpu_governor": _system_text("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
        or None,
        "load_average": round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def memory_limit_bytes(root: str = "") -> int:
    """Return the machine's memory, or this process's lowest cgroup limit if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = _system_text(f"{root}/proc/self/cgroup")
    for version_1, group in re.findall(r"^\d+:(memory)?:(.*)$", groups, re.MULTILINE):
        name = "memory.limit_in_bytes" if version_1 else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            if (text := _system_text(f"{root}/sys/fs/cgroup/{version_1}{folder}/{name}")).isdigit():
                limits.append(int(text))
    return min(limits)


def peak_memory_bytes() -> int | None:
    """Return this process's peak resident memory. `getrusage` would include its parent's peak."""
    peak = re.search(r"^VmHWM:\s*(\d+) kB", _system_text("/proc/self/status"), re.MULTILINE)
    return int(peak[1]) * 1024 if peak else None
