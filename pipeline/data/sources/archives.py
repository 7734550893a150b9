"""Unpacking a zip or tar file into the cache, without letting it write anywhere else."""

import errno
import hashlib
import io
import lzma
import os
import re
import shutil
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from pipeline.console import progress
from pipeline.data.cache.entries import cache_folder, locked
from profiling.errors import InputError

MAX_FILES = 2_000_000
MAX_BYTES = 100 * 10**9
"""This limits the total size of the files once they are unpacked."""
SUFFIXES = ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"
DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, struct.error, EOFError),
    *(LookupError, RuntimeError, ValueError, OverflowError, OSError),
)
_HOLDS_NO_DATA = re.compile(r"(?i)(^|/)(\.[^./]|(readme|licen[cs]e)[^/]*$)")


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    """Recognise an archive by its content or, if it is too damaged for that, by its suffix."""
    with suppress(*DAMAGE):
        if path.is_file() and (zipfile.is_zipfile(path) or tarfile.is_tarfile(path)):
            return True
    return path.name.lower().endswith(SUFFIXES)


def unpacked(archive: Path) -> Path:
    """Return the folder of the archive's files, unpacking it only if it is new or has changed."""
    status, key = archive.stat(), hashlib.sha256(os.fsencode(archive.resolve())).hexdigest()[:24]
    home = (cache_folder() / "unpacked" / f"{key}-whole").absolute()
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
    """Write only regular files, so that no link can redirect a later file out of `folder`."""
    try:
        is_tar = tarfile.is_tarfile(archive) or not zipfile.is_zipfile(archive)
        # macOS writes UTF-8 names without saying so.
        open_zip = partial(zipfile.ZipFile, metadata_encoding="utf-8")
        with tarfile.open(archive) if is_tar else open_zip(archive) as file:
            found = (_in_tar if is_tar else _in_zip)(file)
            members = _within_limits(archive, found, shutil.disk_usage(folder).free)
            with progress(f"Unpacking {archive.name}", len(members)) as report:
                for done, member in enumerate(members, 1):
                    path = folder.joinpath(*PureWindowsPath(member.name).parts)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if content := member.open():
                        with content, path.open("wb") as copy:
                            shutil.copyfileobj(content, copy)
                    report(done)
    except DAMAGE as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM):
            raise
        why = "its names are not UTF-8" if isinstance(error, UnicodeError) else str(error)
        raise InputError(
            f"{archive} cannot be unpacked ({why.partition(chr(10))[0].rstrip(':')}). Download it "
            "again, or unpack it yourself and give its folder."
        ) from error


def _in_zip(zipped: Any) -> Iterator[_Member]:
    for item in zipped.infolist():
        if b"PK\1\2" in item.comment + item.extra:  # A wrong length has swallowed later entries.
            raise zipfile.BadZipFile("its index is damaged")
        if stat.S_ISLNK(item.external_attr >> 16):
            _refuse_link(item.filename)
        elif item.file_size or not item.filename.endswith(("/", "\\")):
            yield _Member(item.filename, item.file_size, partial(zipped.open, item))


def _in_tar(tar: Any) -> Iterator[_Member]:
    for item in tar:
        if item.isfile() or item.islnk():
            size = item.size if item.isfile() else tar.getmember(item.linkname).size
            yield _Member(item.name, size, partial(tar.extractfile, item))
        elif item.issym():
            _refuse_link(item.name)
    # tarfile stops silently at a bad header, so check that the archive really ends here. A whole
    # archive ends with two blocks of zeros and less than one record of padding. A compressed one
    # may have more padding, because reading to its end verifies a checksum.
    most = tarfile.RECORDSIZE if isinstance(tar.fileobj, io.BufferedReader) else 2**24
    tar.fileobj.seek(tar.offset)
    end = tar.fileobj.read(2 * tarfile.BLOCKSIZE + most)
    if any(end) or not 0 <= len(end) - 2 * tarfile.BLOCKSIZE < most:
        raise tarfile.ReadError("it breaks off before its end")


def _refuse_link(name: str) -> None:
    if not _HOLDS_NO_DATA.search(name):
        raise InputError(f"{name} is a link. Unpack the archive yourself, and give its folder.")


def _within_limits(archive: Path, found: Iterator[_Member], free_bytes: int) -> list[_Member]:
    """Check the members' paths and sizes from their headers, before anything is written."""
    members, total = [], 0
    for member in found:
        members.append(member)
        total += member.size
        name = PureWindowsPath(member.name)
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"{archive} was not unpacked, because {member.name} leads out of its folder."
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
