"""A local path or a URL, with its credentials kept out of everything that is shown or saved.

A path is literal. fsspec's `rm` and `copy` would read `[`, `*` and `?` as a pattern, so files are
deleted and moved one by one.
"""

import asyncio
import errno
import inspect
import os
import re
import shutil
import time
import warnings
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from .outages import answered, is_outage, next_pause

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem
    from zarr.abc.store import Store

T = TypeVar("T")
PathLike: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None  # fsspec's storage options

_COLONS = "\0"  # stands for a literal `::` while fsspec parses a URL
_REQUESTS = 32  # at a time, to an object store


def is_url(path: object) -> bool:
    """Whether `path` names something outside the local file system."""
    return isinstance(path, str) and "://" in path and not path.startswith("file://")


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path, so that it means the same on every worker, or an fsspec URL."""

    url: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, path: PathLike, options: Options = None) -> "Location":
        if not isinstance(path, str | os.PathLike) or not (text := os.fspath(path)):
            raise ValueError(f"expected a path or a URL, not {path!r}")
        if cache := re.search(r"\b(simple|file|block)cache::(?=.*://)", text):
            raise ValueError(
                f"leave {cache[0]} out of the URL: a cache would hide changes to the store, and a "
                "solve already keeps the tiles that are slow to read"
            )
        if is_url(text):
            return cls(text.rstrip("/"), dict(options or {}))
        text = os.path.expanduser(text.removeprefix("file://"))
        # After a symbolic link, `..` is the parent of the link's target, which `abspath` ignores.
        return cls(
            os.path.realpath(text) if ".." in PurePath(text).parts else os.path.abspath(text)
        )

    def __repr__(self) -> str:
        return self.url if self.is_local else _private_parts(self.url).sub("", self.url)

    def __truediv__(self, name: str) -> "Location":
        return replace(self, url=f"{self.url}/{name}") if name else self

    @property
    def is_local(self) -> bool:
        return not is_url(self.url)

    def followed(self) -> "Location":
        """Where a symbolic link points, so that writing there keeps the link."""
        return Location(os.path.realpath(self.url)) if os.path.islink(self.url) else self

    def filesystem(self) -> tuple["AbstractFileSystem", str]:
        """The fsspec file system, with no memory of earlier listings, and the path within it."""
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file", auto_mkdir=True), self.url
        fs, path = fsspec.url_to_fs(_hide_colons(self.url), **self.options)
        fs.invalidate_cache()
        return fs, path.replace(_COLONS, "::")

    def store(self, *, writable: bool = False) -> "Store":
        """A zarr store. Local ones rename each file into place; fsspec's would not."""
        from zarr.storage import FsspecStore, LocalStore, ZipStore

        if not self.is_local:
            store = FsspecStore.from_url(_hide_colons(self.url), dict(self.options), not writable)
            store.path = store.path.replace(_COLONS, "::")
            return store
        if os.path.isfile(self.url) and not writable:
            return ZipStore(self.url, mode="r")
        return LocalStore(self.url, read_only=not writable)

    def exists(self) -> bool:
        fs, path = self.filesystem()
        return bool(self.request(fs.exists, path))

    def existing(self) -> "Location":
        """This location, or an error if nothing is there."""
        if not self.exists():
            raise FileNotFoundError(f"{self} does not exist") from None
        return self

    def read(self) -> bytes | None:
        """The contents of the file here, if there is one."""
        fs, path = self.filesystem()
        with suppress(FileNotFoundError, NotADirectoryError):
            return bytes(self.request(fs.cat_file, path))
        return None

    def write(self, data: bytes, **conditions: str) -> None:
        """Write the file here. That is one atomic step in an object store, but not on a disk."""
        fs, path = self.filesystem()
        self.request(partial(fs.pipe_file, path, data, **conditions))

    def names(self) -> list[str]:
        """What lies directly inside: nothing if this does not exist, and a file's own name."""
        fs, path = self.filesystem()
        with self.discreetly(), suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:  # fsspec would fail on a file that another job removes meanwhile
                return [os.path.basename(path)] if os.path.isfile(path) else os.listdir(path)
            # An object named as the folder itself only marks it, as S3's console does.
            inside = set(self.request(fs.ls, path, detail=False)) - {f"{path}/"}
            return list({name.rstrip("/").rsplit("/", 1)[-1] for name in inside})
        return []

    def remove(self, names: Collection[str] = ("",)) -> None:
        """Delete the folder or file, or only the entries of the folder that have these names."""
        (fs, path), chosen = self.filesystem(), set(names)
        with self.discreetly():
            if self.is_local:
                for name in chosen:
                    _remove_local((self / name).url)
            elif chosen:  # s3fs's bulk delete would drop the errors of the files that are refused
                found = self.request(fs.find, path)
                files = [f for f in found if chosen & {"", f[len(path) + 1 :].split("/")[0]}]
                _request_each(partial(self.request, _remove_remote, fs), files)

    def discard(self, names: Collection[str] = ("",)) -> None:
        """Delete as `remove` does, but only warn of a failure, so that a clean-up ends no job."""
        try:
            self.remove(names)
        except OSError as error:
            what = self if "" in names else f"old data in {self}"
            warnings.warn(f"could not remove {what}: {error.strerror or error}", stacklevel=2)

    def move(self, names: Mapping[str, str]) -> None:
        """Give files in this folder new names. An object store copies, and keeps the old ones."""
        fs, path = self.filesystem()

        def move(old: str) -> None:
            source, target = f"{path}/{old}", f"{path}/{names[old]}"
            if self.is_local:
                os.makedirs(os.path.dirname(target), exist_ok=True)
            self.request(os.replace if self.is_local else fs.cp_file, source, target)

        with self.discreetly():
            _request_each(move, names)

    def missing_folders(self) -> list[str]:
        """The local folders that writing here would create, innermost first."""
        path = PurePath(self.followed().url)
        return [str(p) for p in (path, *path.parents) if self.is_local and not os.path.lexists(p)]

    def check_room(self, size: int = 0, what: str = "it") -> None:
        """Refuse a local place that cannot be written, or that has too little space."""
        if not self.is_local:
            return
        missing = self.missing_folders()
        nearest = os.path.dirname(missing[-1]) if missing else self.url
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
            raise ValueError(f"cannot write to {self}: {nearest} is not a writable folder")
        if size > (free := shutil.disk_usage(nearest).free):
            from dask.utils import format_bytes

            raise ValueError(
                f"{what} needs {format_bytes(size)} at {self}, which has {format_bytes(free)} "
                "free; choose a place with more room"
            )

    def request(self, call: Callable[..., T], *args: Any, wait: bool = True, **keywords: Any) -> T:
        """Make a call discreetly, and with `wait` make it again while the store is down."""
        with self.discreetly():
            while True:
                try:
                    value = call(*args, **keywords)
                except Exception as error:
                    time.sleep(self._pause_after(error, wait))
                else:
                    answered(self._server)
                    return value

    async def request_async(self, call: Callable[..., Awaitable[T]], *args: Any) -> T:
        """`request` for a coroutine, whose caller must keep its errors discreet."""
        while True:
            try:
                value = await call(*args)
            except Exception as error:
                await asyncio.sleep(self._pause_after(error))
            else:
                answered(self._server)
                return value

    @property
    def _server(self) -> str:
        return "/".join(repr(self).split("/")[:3])

    def _pause_after(self, error: Exception, wait: bool = True) -> float:
        """The seconds to wait before trying again. It raises if that is of no use."""
        if self.is_local or not is_outage(error):
            answered(self._server)
            raise error
        reason = self.redact(str(error)) or type(error).__name__
        if not wait or (pause := next_pause(self._server, reason)) is None:
            raise ConnectionError(f"{self} is out of reach: {reason}") from None
        return pause

    def redact(self, text: str) -> str:
        """`text` without the private parts of the URL or the values of the options."""
        private = [] if self.is_local else _private_parts(self.url).findall(self.url)
        for secret in (*private, *_secrets(self.options)):
            text = text.replace(secret, "***")
        return text

    @contextmanager
    def discreetly(self) -> Iterator[None]:
        """Make an error quote no credential, and a system error say where it happened."""
        try:
            yield
        except Exception as error:
            if (text := self.redact(str(error))) != str(error):
                kind = ValueError if isinstance(error, ValueError) else OSError
                raise kind(f"{self}: {type(error).__name__}: {text}") from None
            if isinstance(error, OSError) and not (error.filename or repr(self) in text):
                if error.errno:
                    error.filename = repr(self)
                else:
                    error.args = (f"{self}: {text}",)
            raise


def remove_empty(folders: Iterable[str]) -> None:
    """Take back the `missing_folders` that a write made, unless another job is using them."""
    with suppress(OSError):
        for folder in folders:
            os.rmdir(folder)


def _remove_local(path: str) -> None:
    """Delete a file or a folder. Try again if another job is deleting it, or still writes in it."""
    for tries_left in reversed(range(20)):
        try:
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            elif os.path.lexists(path):
                os.unlink(path)
            return
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY) or not tries_left:
                raise
            time.sleep(0.01)


def _remove_remote(fs: "AbstractFileSystem", file: str) -> None:
    with suppress(FileNotFoundError):
        fs.rm_file(file)


def _request_each(request: Callable[[str], None], names: Iterable[str]) -> None:
    """Make a request for each name, several at a time, and raise the first error."""
    with ThreadPoolExecutor(_REQUESTS) as pool:
        list(pool.map(request, names))


def _hide_colons(url: str) -> str:
    """Leave only the `::` that chain file systems, as in `zip://m::s3://bucket/m.zip`."""
    import fsspec

    head, _, path = url.rpartition("://")
    last = fsspec.get_filesystem_class(head.rpartition("::")[2])
    wraps = "target_options" in inspect.signature(last.__init__).parameters
    return url if wraps else f"{head}://{path.replace('::', _COLONS)}"


def _private_parts(url: str) -> re.Pattern[str]:
    """A user and password, and a query. Outside HTTP a `?` with no `=` is a part of a name."""
    query = r"\?.*" if re.search(r"https?://", url) else r"\?[^/?]*=.*"
    return re.compile(rf"(?<=://)[^/]*@|{query}")


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and not re.search("endpoint|region|host", name):
            yield value
