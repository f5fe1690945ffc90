"""Writing files so that a crash or a full disk leaves what was there whole, and reading them back."""

import gzip
import hashlib
import io
import json
import os
import secrets
import shutil
import stat
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO, TypeVar, cast

from pydantic import BaseModel, TypeAdapter, ValidationError

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)
DAMAGE = (ValueError, EOFError, gzip.BadGzipFile, zlib.error)
"""What reading a damaged file raises."""


class StoreError(Exception):
    """Something stored cannot be found, read or added to. `code` is stable, for scripts."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def make_private_directory(path: Path) -> None:
    """For its owner alone, unless the directory above is set up to be shared: then for that group too."""
    above = path.parent.stat().st_mode
    shared = above & stat.S_ISGID or _has_default_acl(path.parent)
    mode = stat.S_IRWXU | (above & (stat.S_IRWXG | stat.S_ISGID) if shared else 0)
    path.mkdir(mode)
    if shared:
        _past_umask(path, mode)


def _has_default_acl(directory: Path) -> bool:
    with suppress(OSError, AttributeError):
        return bool(os.getxattr(directory, "system.posix_acl_default"))
    return False


def _past_umask(path: Path, mode: int) -> None:
    # Some network file systems have no modes to set.
    with suppress(OSError):
        path.chmod(mode)


def mode_within(directory: Path) -> int:
    """For a file that the directory's owner and group may use as they may the directory, and nobody else."""
    return directory.stat().st_mode & 0o660


def _open(path: Path, how: str, mode: int | None) -> BinaryIO:
    """Unbuffered. A new file gets `mode`, or for None what the umask gives."""
    new = not path.exists()
    file = io.FileIO(path, how, opener=lambda name, flags: os.open(name, flags, 0o666 if mode is None else mode))
    if new and mode is not None:
        _past_umask(path, mode)
    return file


def _write(file: BinaryIO, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[file.write(left) :]


@contextmanager
def staged(directory: Path, content: str | bytes, mode: int | None = None) -> Iterator[Path]:
    """A hidden file that holds all of `content` on disk, for the caller to give its real name."""
    path = directory / f".{secrets.token_hex(8)}.tmp"
    try:
        with _open(path, "x", mode) as file:
            _write(file, content.encode() if isinstance(content, str) else content)
            os.fsync(file.fileno())
        yield path
    finally:
        path.unlink(missing_ok=True)


def replace(path: Path, content: str | bytes, mode: int | None = None) -> None:
    """A file that is there keeps its mode."""
    target = path.resolve()
    with suppress(FileNotFoundError):
        mode = stat.S_IMODE(target.stat().st_mode)
    with staged(target.parent, content, mode) as temporary:
        temporary.replace(target)


def _gzipped(path: Path) -> Path:
    return path.with_name(f"{path.name}.gz")


def compress(path: Path) -> None:
    """As gzip does. The plain file goes only once the other is whole, so `opened` always finds one of them."""
    packed = io.BytesIO()
    with path.open("rb") as plain, gzip.open(packed, "wb", compresslevel=6) as file:
        shutil.copyfileobj(plain, file)
    replace(_gzipped(path), packed.getvalue(), stat.S_IMODE(path.stat().st_mode))
    path.unlink()


def stored(path: Path) -> Path:
    """Where the file is: under its own name, or compressed."""
    return path if path.exists() or not _gzipped(path).exists() else _gzipped(path)


def opened(path: Path) -> IO[bytes]:
    """For reading, compressed or not."""
    try:
        return path.open("rb")
    except FileNotFoundError:
        return cast(IO[bytes], gzip.open(_gzipped(path)))


def sha256(path: Path) -> str:
    with _reading(path), opened(path) as file:
        return hashlib.sha256(file.read()).hexdigest()


def append_durably(path: Path, entry: BaseModel) -> None:
    """Add one line of JSON, and wait until it would survive a power cut."""
    with _open(path, "a", mode_within(path.parent)) as file:
        _write(file, f"{entry.model_dump_json()}\n".encode())
        os.fsync(file.fileno())


class Appender:
    """Adds many lines of JSON to a file that it keeps open. Nothing is buffered, so a reader sees each line at once."""

    def __init__(self, path: Path) -> None:
        self._file = _open(path, "a", mode_within(path.parent))
        self.close = weakref.finalize(self, self._file.close)
        with suppress(ImportError, OSError):  # Windows has no such locks, nor has every file system.
            import fcntl

            fcntl.flock(self._file, fcntl.LOCK_EX)

    def add(self, *entries: BaseModel) -> None:
        _write(self._file, b"\n".join([*[entry.__pydantic_serializer__.to_json(entry) for entry in entries], b""]))


def abandoned(path: Path) -> bool:
    """Whether its `Appender` is known to have gone. The system drops the lock of a process that is killed."""
    with suppress(ImportError, OSError), path.open("rb") as file:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def drop_torn_line(path: Path) -> None:
    """Remove a last line that a crash cut short, which the next entry would otherwise be joined to.

    A file that its owner has compressed is unpacked, or the entries that follow would hide it.
    """
    if (packed := stored(path)) != path:
        replace(path, b"".join(whole_lines(path)), stat.S_IMODE(packed.stat().st_mode))
        packed.unlink()
    with path.open("r+b") as file:
        file.truncate(file.read().rfind(b"\n") + 1)


def read_lines(path: Path, kind: TypeAdapter[T], wanted: Callable[[bytes], bool] = bool) -> Iterator[T]:
    """The entries of a file that was appended to. A last line that a crash cut short is not one."""
    with _reading(path):
        yield from map(kind.validate_json, filter(wanted, whole_lines(path)))


def whole_lines(path: Path) -> Iterator[bytes]:
    with _reading(path), suppress(FileNotFoundError), opened(path) as file:
        yield from (line for line in file if line.endswith(b"\n"))


def follow_lines(path: Path, kind: TypeAdapter[T], wait: Callable[[], bool]) -> Iterator[T]:
    """The entries of a file that is being appended to, for as long as `wait` returns true."""
    with _reading(path), opened(path) as file:
        line = b""
        while True:
            line += file.readline()
            if line.endswith(b"\n"):
                yield kind.validate_json(line)
                line = b""
            elif not wait():
                return


def read(path: Path, model: type[Model], newest_format: int) -> Model:
    with _reading(path), opened(path) as file:
        data = json.load(file)
        refuse_newer(path, data, newest_format)
        return model.model_validate(data)


def refuse_newer(path: Path, data: object, newest_format: int) -> None:
    found = data.get("format") if isinstance(data, dict) else None
    if isinstance(found, int) and found > newest_format:
        message = f"{path} is in format {found}, and this railcheck reads up to format {newest_format}. Upgrade it."
        raise StoreError("newer-format", message)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its content"
        if all(each["type"] in ("extra_forbidden", "union_tag_invalid") for each in error.errors()):
            unknown = first.get("ctx", {}).get("tag", where)
            message = f"{path} holds {unknown!r}, which this railcheck does not know. If a later one wrote it, upgrade."
            raise StoreError("newer-format", message) from error
        raise StoreError("damaged-file", f"{path} is damaged at {where}: {first['msg']}.") from error
    except FileNotFoundError as error:
        raise StoreError("damaged-file", f"{path} is missing. Restore it from a copy.") from error
    except RecursionError as error:
        raise StoreError("damaged-file", f"{path} is damaged: it is nested too deeply.") from error
    except DAMAGE as error:
        raise StoreError("damaged-file", f"{stored(path)} is damaged: {error}.") from error
