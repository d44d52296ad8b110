"""sk.save_tensors, and making sure that somebody hears of a save that fails."""

import atexit
import dataclasses
import os
import sys
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from stoker import _core
from stoker._arguments import byte_count, real
from stoker._checkpoint.arrays import await_streams, view_of
from stoker._checkpoint.places import Location, Options, checkpoint_storage, location_of
from stoker._errors import StorageError, TimeoutError


class Saving:
    """A save that has begun, as `save_tensors` returns it. Dropping it does not stop the save.

    Attributes:
        url: Where it goes, without secrets.
    """

    __module__ = "stoker"

    def __init__(self, url: str, native: _core.Saving) -> None:
        self.url = url
        self._native = native

    def done(self) -> bool:
        """Whether it has ended, well or badly. Only `wait` says which."""
        return _outcome(self._native, 0)[0]

    def wait(self, timeout: float | None = None) -> None:
        """Returns when the checkpoint is durable and visible. Neither a timeout nor Ctrl-C stops the save.

        Raises:
            StorageError: It failed. Readers see the whole of either the old checkpoint or the new one.
            TimeoutError: It is still running after `timeout` seconds.
        """
        ended, failure = _outcome(self._native, None if timeout is None else real("timeout", timeout))
        if not ended:
            raise TimeoutError(f"{self.url}: is still being saved after {timeout} s")
        _unheard.pop(self._native, None)
        if failure is not None:
            raise failure

    def __repr__(self) -> str:
        ended, failure = _outcome(self._native, 0)
        return f"<Saving to {self.url}: {'failed' if failure else 'committed' if ended else 'running'}>"


@dataclasses.dataclass
class _Unheard:
    url: str
    handle: weakref.ref[Saving]


# The saves that are running, or have failed and not raised.
_unheard: dict[_core.Saving, _Unheard] = {}
os.register_at_fork(after_in_child=_unheard.clear)


def _outcome(native: _core.Saving, timeout: float | None) -> tuple[bool, Exception | None]:
    # What a signal's handler raises during the wait is no failure of the save, so that is asked for apart.
    if not native.has_ended(timeout):
        return False, None
    try:
        native.wait()
    except Exception as failure:
        return True, failure.with_traceback(None)
    return True, None


def print_failure(url: Location, failure: Exception) -> None:
    print(f"stoker: the save to {_core.without_secrets(location_of(url))} failed: {failure}", file=sys.stderr)


def _watch(native: _core.Saving, url: str) -> None:
    failure = _outcome(native, None)[1]
    if failure is None:
        _unheard.pop(native, None)
    else:
        print_failure(url, failure)


def _raise_orphaned_failure() -> None:
    for native, save in _unheard.copy().items():
        if save.handle() is None and (failure := _outcome(native, 0)[1]) and _unheard.pop(native, None):
            raise StorageError(
                f"an earlier save, to {save.url}, failed and nobody waited for it: {failure}"
            ) from failure


@atexit.register
def _report_at_exit() -> None:
    for native, save in _unheard.copy().items():
        ended, failure = _outcome(native, 0)
        if failure is not None or not ended:
            fate = f"failed: {failure}" if ended else "was cut short by the program's end"
            print(f"stoker: nobody waited for the save to {save.url}, which {fate}", file=sys.stderr)
            _core.fail_at_exit()


def _see_through(native: _core.Saving, url: str) -> None:
    main = threading.main_thread()
    if threading.current_thread() is main and not main.is_alive():  # This is an exit handler.
        _watch(native, url)
        _report_at_exit()
        return
    try:
        # Python waits for such a thread before it ends, also in a process of multiprocessing.
        threading.Thread(target=_watch, args=(native, url), name="stoker-save", daemon=False).start()
    except RuntimeError:  # Some versions start none once the main thread has ended.
        _watch(native, url)


def _text_by_name(metadata: Mapping[str, str] | None) -> dict[str, str]:
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict of text, not {type(metadata).__name__}")
    for name, text in (metadata or {}).items():
        if not isinstance(name, str) or not isinstance(text, str):
            raise TypeError(
                f"metadata takes only text, which json.dumps makes, and {name!r} has {text!r:.80}"
            )
        (name + text).encode()  # A ValueError for what is no Unicode.
    return dict(metadata or {})


def save_tensors(
    url: Location,
    tensors: Mapping[str, Any],
    *,
    metadata: Mapping[str, str] | None = None,
    shard_size: int | str | None = None,
    storage: Options = None,
) -> Saving:
    """Copies the tensors, and returns while the copy is written as safetensors in the background.

    The checkpoint appears in one step, once it is durable. Saves are committed in the order of their calls,
    and the program's exit waits for them.

    Args:
        url: A file. With `shard_size`, a folder or NAME.safetensors.index.json.
        tensors: NumPy's, torch's or JAX's, by name. They may be changed as soon as this returns. Those on a
            GPU are copied after the work that its current stream has been given.
        metadata: Text to keep in the header, which `list_tensors` gives back.
        shard_size: Makes an index and files of at most this size, such as "5GB", which are written at once.
        storage: Endpoints and credentials, as for `open`.

    Raises:
        StorageError: An earlier save failed, and its handle was dropped. This save goes on all the same.
    """
    location = location_of(url)
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise TypeError("tensors must be a dict whose keys are text")
    views = [view_of(name, value) for name, value in tensors.items()]
    await_streams(view.memory for view in views)
    native = _core.save_tensors(
        location,
        views,
        _text_by_name(metadata),
        None if shard_size is None else byte_count("shard_size", shard_size),
        checkpoint_storage(storage),
    )
    saving = Saving(_core.without_secrets(location), native)
    _unheard[native] = _Unheard(saving.url, weakref.ref(saving))
    _see_through(native, location)
    _raise_orphaned_failure()
    return saving
