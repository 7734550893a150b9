"""A zip or tar file, unpacked into the cache and nowhere else."""

import gzip
import hashlib
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from pipeline.console import progress
from pipeline.data.cache.entries import cache_folder, locked
from profiling.errors import InputError

MAX_FILES = 2_000_000
MAX_BYTES = 100 * 10**9
"""Unpacked."""
SUFFIXES = ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, EOFError),
    *(KeyError, RuntimeError, FileExistsError, NotADirectoryError, IsADirectoryError),
)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def unpacked(archive: Path) -> Path:
    """The folder of its files. That is made once, and again when the archive changes."""
    status, key = archive.stat(), hashlib.sha256(os.fsencode(archive.resolve())).hexdigest()[:24]
    home = (cache_folder() / "unpacked" / key).absolute()
    folder = home / f"{status.st_size}-{status.st_mtime_ns}" / archive.name
    scratch = home / "partial"
    with locked(home.with_suffix(".lock")):
        if not folder.is_dir():
            shutil.rmtree(home, ignore_errors=True)
            (scratch / archive.name).mkdir(parents=True)
            try:
                _unpack(archive, scratch / archive.name)
                scratch.rename(folder.parent)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with _opened(archive) as found:
            members = _within_limits(archive, found, shutil.disk_usage(folder).free)
            with progress(f"Unpacking {archive.name}", len(members)) as report:
                for done, member in enumerate(members, 1):
                    path = folder.joinpath(*PureWindowsPath(member.name).parts)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if content := member.open():
                        with content, path.open("wb") as file:
                            shutil.copyfileobj(content, file)
                    report(done)
    except UnicodeDecodeError as error:
        raise InputError(
            f"The names in {archive} are not UTF-8. Unpack it, and give its folder."
        ) from error
    except _DAMAGE as error:
        raise InputError(
            f"{archive} cannot be unpacked ({str(error).partition(chr(10))[0]}). Download it "
            "again, or unpack it yourself and give its folder."
        ) from error


@contextmanager
def _opened(archive: Path) -> Iterator[Iterator[_Member]]:
    """Only files are written, so no link can lead a later one elsewhere."""
    if archive.suffix.lower() == ".zip":
        # macOS writes UTF-8 names without saying so.
        with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
            files = (item for item in zipped.infolist() if not item.filename.endswith(("/", "\\")))
            yield (_Member(i.filename, i.file_size, partial(zipped.open, i)) for i in files)
        return
    with tarfile.open(archive) as tar:
        items = (item for item in tar if item.isfile() or item.islnk())
        yield (
            _Member(
                i.name,
                i.size if i.isfile() else tar.getmember(i.linkname).size,
                partial(tar.extractfile, i),
            )
            for i in items
        )


def _within_limits(archive: Path, found: Iterator[_Member], free_bytes: int) -> list[_Member]:
    """From its headers, before anything is written."""
    members, total = [], 0
    for member in found:
        members.append(member)
        total += member.size
        name = PureWindowsPath(member.name)
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"{archive} holds {member.name}, which leads out of its folder. It was not "
                f"unpacked."
            )
        if len(members) > MAX_FILES or total > MAX_BYTES:
            raise InputError(
                f"{archive} is over the limit of {MAX_FILES:,} files or {MAX_BYTES // 10**9} GB "
                "unpacked. Unpack it yourself, and give its folder."
            )
        if total > free_bytes:
            raise InputError(
                f"{archive} unpacks to more than the {free_bytes / 1e9:.1f} GB that are free for "
                f"{cache_folder()}. Set PIPELINE_CACHE to a folder on a disk with room."
            )
    return members
