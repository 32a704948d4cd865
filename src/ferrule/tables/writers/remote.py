"""Output to an object store, which can neither seek nor rename.

The file is made on this machine, uploaded under a hidden name, and copied to its own within the
store. pyarrow completes an upload even if it is given up, so it must not have that name.
"""

import contextlib
import tempfile
from collections.abc import Sequence

from ferrule.errors import InputError
from ferrule.tables.location import Location
from ferrule.tables.writers.target import Target, hidden_name, writing

_PIECE_BYTES = 32 << 20
_MOST_COPIED = 5 << 30  # S3 copies no more in one request.


class RemoteTarget(Target):
    def __init__(self, location: Location, inputs: Sequence[Location]) -> None:
        self.name, self._path, self._store = location.name, location.path, location.filesystem
        self._draft, self._earlier = (
            (location.parent / hidden_name(location.basename)).path for _ in range(2)
        )
        self._made: set[str] = set()
        with writing(self.name):
            found = self._store.get_file_info(self._path)
            self._replaced_size = found.size if found.is_file else None
            if found.type.name == "Directory" or self.name.endswith("/"):
                raise InputError(f"Cannot write {self.name}: it is a folder. Name a file.")
            if any(
                not item.is_local
                and (item.path == self._path or (found.is_file and location.is_below(item)))
                for item in inputs
            ):
                raise InputError(
                    f"Cannot write {self.name}: it is also an input. Choose another name."
                )
            self.file = tempfile.TemporaryFile(prefix="ferrule-")  # noqa: SIM115
            try:
                # So that a refusal shows before the work. On the hub it would be a commit.
                if not hasattr(self._store, "handler"):
                    self._upload(self._draft)
            except BaseException:
                self.discard()
                raise

    def _upload(self, path: str) -> None:
        self.file.seek(0)
        stream = self._store.open_output_stream(path, compression=None)
        self._made.add(path)
        with stream:
            while piece := self.file.read(_PIECE_BYTES):
                stream.write(piece)
                stream.flush()  # Or pieces would queue in memory while the network is slow.

    def _copies(self, size: int) -> bool:
        return size <= _MOST_COPIED or self._store.type_name != "s3"

    def complete(self) -> None:
        if not self.file.closed and self._copies(self.file.seek(0, 2)):
            self._upload(self._draft)
            self.file.close()

    def hold_earlier(self) -> None:
        if self._replaced_size is not None and self._copies(self._replaced_size):
            self._made.add(self._earlier)
            self._store.copy_file(self._path, self._earlier)

    def rename(self) -> None:
        if self.file.closed:
            self._store.copy_file(self._draft, self._path)
            return
        try:
            self._upload(self._path)
        except BaseException:
            # A failed upload leaves the earlier file, and an interrupted one a part of this.
            with contextlib.suppress(OSError):
                if self._store.get_file_info(self._path).size == self._replaced_size:
                    self._made.discard(self._path)
            raise
        self._made.remove(self._path)

    def undo(self) -> None:
        if self._earlier in self._made:
            self._store.copy_file(self._earlier, self._path)
        elif self._replaced_size is None:
            self._store.delete_file(self._path)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.file.close()
        while self._made:
            with contextlib.suppress(OSError):
                self._store.delete_file(self._made.pop())
