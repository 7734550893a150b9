"""The names of runs that were given no folder."""

import os
import re
import zlib
from pathlib import Path

from pipeline.config.amounts import short_count
from pipeline.config.schema import Settings


def run_name(settings: Settings) -> str:
    """Different budgets, methods and seeds get different names."""
    parts = [
        short_name(settings.genotype) if settings.genotype else settings.method,
        settings.max_params and short_count(settings.max_params),
        settings.max_macs and f"{short_count(settings.max_macs)}MACs",
        settings.max_size and f"{short_count(settings.max_size)}B",
        settings.max_latency and f"{settings.max_latency:g}ms",
        settings.max_ram and f"{short_count(settings.max_ram)}RAM",
        settings.board,
        f"seed{settings.seed}",
        settings.corrections and "corrected",
        settings.from_run and f"from-{zlib.crc32(os.fsencode(settings.from_run)):08x}",
    ]
    return re.sub(r"[^\w.-]", "_", "-".join(part for part in parts if part))


def default_folder(settings: Settings) -> Path:
    data = re.sub(r"[^\w-]", "_", Path(settings.data).stem)
    space = re.sub(r"[^\w-]", "_", short_name(settings.pretrained or settings.space))
    return Path("runs", f"{data}-{settings.preset}-{space}-{run_name(settings)}")


def short_name(given: str) -> str:
    """Files in different folders often share a name."""
    path = Path(given)
    return f"{path.stem}-{zlib.crc32(os.fsencode(given)):08x}" if path.is_absolute() else given
