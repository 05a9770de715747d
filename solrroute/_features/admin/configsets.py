"""Packs a configset as Solr wants it: a zip with solrconfig.xml at its top."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

from solrroute.errors import ConfigurationError

_MOST_BYTES = 64 << 20
_MAIN_FILE = "solrconfig.xml"

_Files = dict[PurePosixPath, tuple[int, Callable[[], bytes]]]  # the size, and how to read it


def packed(source: str | os.PathLike[str]) -> bytes:
    """`source` is a folder or a zip, with the configset at its top or in one folder within."""
    with _files_of(path := Path(source)) as listed:
        files = {name: each for name, each in listed.items() if not _is_hidden(name)}
        tops = [name.parent for name in files if name.name == _MAIN_FILE]
        if len(tops := [PurePosixPath()] if PurePosixPath() in tops else tops) != 1:
            raise ConfigurationError(f"{path} holds {len(tops)} files named {_MAIN_FILE}, not one.")
        files = {n.relative_to(tops[0]): e for n, e in files.items() if n.is_relative_to(tops[0])}
        if sum(size for size, _ in files.values()) > _MOST_BYTES:
            raise ConfigurationError(f"{path} is larger than the limit of {_MOST_BYTES >> 20} MiB.")
        return zipped({name: read() for name, (_, read) in files.items()})


def zipped(files: Mapping[PurePosixPath, bytes]) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        # Solr clears out any folder of the old configset that the zip does not list.
        for folder in sorted({folder for name in files for folder in name.parents[:-1]}):
            archive.mkdir(str(folder))
        for name, content in sorted(files.items()):
            archive.writestr(str(name), content)
    return data.getvalue()


@contextmanager
def _files_of(path: Path) -> Iterator[_Files]:
    if path.is_dir():
        walk = os.walk(path, followlinks=True)
        found = (Path(folder, name) for folder, _, names in walk for name in names)
        yield {
            PurePosixPath(file.relative_to(path).as_posix()): (file.stat().st_size, file.read_bytes)
            for file in filter(Path.is_file, found)
        }
        return
    try:
        with zipfile.ZipFile(path) as archive:
            entries = ((each.filename.replace("\\", "/"), each) for each in archive.infolist())
            yield {
                PurePosixPath(name): (each.file_size, partial(archive.read, each))
                for name, each in entries
                if not name.endswith("/")
            }
    except (zipfile.BadZipFile, zlib.error, FileNotFoundError, RuntimeError) as error:
        raise ConfigurationError(f"{path} is no folder, and no readable zip: {error}") from error


def _is_hidden(name: PurePosixPath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in name.parts)
