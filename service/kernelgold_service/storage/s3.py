"""Blobs in an S3 bucket, read through a local cache."""

import math
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import cast

from obstore.exceptions import BaseError
from obstore.store import S3Store

from kernelgold_service.errors import BlobError, StorageError, UnavailableError
from kernelgold_service.storage.cache import Cache
from kernelgold_service.storage.store import CHUNK_BYTES, Opened, checked, is_digest

_PART_BYTES = 16 << 20
_MOST_PARTS = 10_000
# With none of these, the client would ask a cloud's metadata address for keys, on whatever network it is.
_CREDENTIALS = [
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ("AWS_METADATA_ENDPOINT",),
]


class BucketStore:
    """The endpoint, region and credentials come from the usual `AWS_` variables."""

    def __init__(self, url: str, cache: Path, cache_bytes: int) -> None:
        if not any(all(map(os.environ.get, names)) for names in _CREDENTIALS):
            raise StorageError(
                f"the bucket {url} needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_METADATA_ENDPOINT for an instance's role"
            )
        self._url = url
        self._cache = Cache(cache, cache_bytes, lambda digest: checked(digest, self.chunks(digest)))
        with self._reaching():
            self._bucket = S3Store.from_url(
                url,
                # By default a whole download has 30 seconds, and a store that is down is tried for 3 minutes.
                client_options={
                    "allow_http": True,
                    "timeout": timedelta(hours=1),
                    "read_timeout": timedelta(minutes=1),
                },
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
            )
            # Unlike a request for an object, this tells a missing bucket from a missing blob.
            next(iter(self._bucket.list("00", chunk_size=1)), None)

    def stage(self, digest: str, file: Path) -> None:
        part_bytes = max(_PART_BYTES, math.ceil(file.stat().st_size / _MOST_PARTS))
        with self._reaching():
            self._bucket.put(_key(digest), file, chunk_size=part_bytes, max_concurrency=4)

    def place(self, digest: str, file: Path) -> None:
        if not self.exists(digest):  # No row named it yet, so gc was free to take it.
            self.stage(digest, file)

    def chunks(self, digest: str) -> Iterator[bytes]:
        with self._reaching():
            try:
                yield from self._bucket.get(_key(digest)).stream(CHUNK_BYTES)
            except FileNotFoundError:
                raise BlobError(digest, "missing") from None

    def path(self, digest: str) -> Path:
        return self._cache.get(digest).path

    def opened(self, digest: str, read: Callable[[Path], Opened]) -> Opened:
        copy = self._cache.get(digest)
        if read not in copy.opened:
            copy.opened[read] = read(copy.path)
        return cast(Opened, copy.opened[read])

    def exists(self, digest: str) -> bool:
        with self._reaching():
            try:
                self._bucket.head(_key(digest))
            except FileNotFoundError:
                return False
        return True

    def digests(self) -> Iterator[str]:
        with self._reaching():
            for page in self._bucket.list(chunk_size=1000):
                yield from (name for each in page if is_digest(name := each["path"][3:]))

    def delete(self, digests: Collection[str]) -> None:
        if digests:
            with self._reaching():
                self._bucket.delete([_key(digest) for digest in digests])

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            reason = " ".join(str(error).partition("Debug source")[0].split())
            raise UnavailableError(f"cannot use the bucket {self._url}: {reason}") from error


def _key(digest: str) -> str:
    """As in a data folder, so that any S3 tool can copy between the two."""
    return f"{digest[:2]}/{digest}"
