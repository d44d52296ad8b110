"""Show an S3 prefix or a volume as a read-only folder, until it is unmounted."""

import argparse
import contextlib
import datetime
import functools
import os
import signal
import sys
import syslog
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from stoker import _core
from stoker._arguments import byte_count
from stoker._errors import Error
from stoker._locations import is_remote
from stoker._wording import byte_size, counted
from stoker.cli.outcome import JobError, Outcome, UsageError
from stoker.cli.stores import add_store_option, stopping_gently, storage_from
from stoker.cli.values import not_negative, positive

Log = Callable[[str], None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="s3://BUCKET/PREFIX, or volume:///PATH/VOLUME.json/FOLDER")
    parser.add_argument("dir", metavar="DIR", help="an empty directory")
    parser.add_argument("--background", action="store_true", help="return once it is mounted")
    parser.add_argument(
        "--log",
        metavar="FILE",
        help="append failures here (default: standard error, or syslog in the background)",
    )
    parser.add_argument(
        "--timeout",
        type=positive,
        default=60,
        metavar="SECONDS",
        help="fail a request that the store has not answered by then (default: 60)",
    )
    parser.add_argument(
        "--refresh",
        type=not_negative,
        default=10,
        metavar="SECONDS",
        help="how long `stat` may show a file that was replaced or removed (default: 10)",
    )
    parser.add_argument(
        "--memory", default="64MiB", metavar="SIZE", help="for reading ahead (default: 64MiB)"
    )
    parser.add_argument("--allow-other", action="store_true", help="let all users of the machine read")
    add_store_option(parser, "--option", "the store")


def run(arguments: argparse.Namespace) -> Outcome:
    if not is_remote(arguments.url):
        raise UsageError(f"{arguments.url}: is no URL of a store; a local folder needs only `mount --bind`")
    if not arguments.dir:
        raise UsageError("DIR may not be empty")
    try:
        memory = byte_count("--memory", arguments.memory)
    except ValueError as error:
        raise UsageError(error) from None
    storage = storage_from(arguments.option)
    facts = {"url": _core.without_secrets(arguments.url), "dir": os.path.abspath(arguments.dir)}
    mounted = f"mounted {facts['url']} on {facts['dir']}"

    with _logging(arguments.log, to_syslog=arguments.background) as log:

        def serve(announce: Callable[[], None]) -> tuple[int, int, int]:
            options = (arguments.refresh, arguments.timeout, memory, arguments.allow_other, log)
            with stopping_gently():
                return _serve(_core.Mount(storage, arguments.url, arguments.dir, *options), announce)

        if arguments.background:
            process = _in_background(serve, log)
            return Outcome({**facts, "pid": process}, f"{mounted}, served by process {process}")
        served, fetched, failures = serve(functools.partial(log, mounted))
    text = f"unmounted {facts['dir']}: served {byte_size(served)}, fetched {byte_size(fetched)}"
    text += f"; {counted(failures, 'request')} failed" if failures else ""
    counts = {"served_bytes": served, "fetched_bytes": fetched, "failed_requests": failures}
    return Outcome(facts | counts, text)


@contextlib.contextmanager
def _logging(path: str | None, to_syslog: bool) -> Iterator[Log]:
    with open(path, "a", encoding="utf-8") if path else contextlib.nullcontext(sys.stderr) as file:

        def log(line: str) -> None:
            line = line.encode(errors="backslashreplace").decode()  # Keys need not be UTF-8.
            if to_syslog and not path:
                syslog.syslog(syslog.LOG_WARNING | syslog.LOG_DAEMON, f"stoker mount: {line}")
                return
            now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
            with contextlib.suppress(OSError):
                print(f"{now} stoker mount: {line}", file=file, flush=True)

        yield log


def _serve(mount: _core.Mount, announce: Callable[[], None]) -> tuple[int, int, int]:
    """Serves on another thread, since only the main one runs Python's signal handlers.

    Nothing may be imported from here on: DIR can be on `sys.path`, and a look there would never end.
    """
    caught = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        caught.append(signal.SIGHUP)
    before = {sign: signal.signal(sign, lambda *_: mount.stop()) for sign in caught}
    blocking = functools.partial(signal.pthread_sigmask, signal.SIG_BLOCK, caught)
    with ThreadPoolExecutor(1, initializer=blocking) as pool:
        served = pool.submit(mount.serve)
        try:
            announce()
            return served.result()
        finally:
            mount.stop()
            for sign, handler in before.items():
                signal.signal(sign, handler)


def _in_background(serve: Callable[[Callable[[], None]], object], log: Log) -> int:
    """Returns the number of the process that serves, once that has mounted."""
    reading, writing = os.pipe()
    if process := os.fork():
        os.close(writing)
        with open(reading, "rb") as from_server:
            try:
                news = from_server.read()
            except KeyboardInterrupt:
                os.kill(process, signal.SIGINT)
                raise
        if news == b"\0":
            return process
        os.waitpid(process, 0)
        raise JobError(os.fsdecode(news) or "the process ended before it had mounted")

    status = 1
    try:
        os.close(reading)
        os.setsid()
        with open(writing, "wb") as pipe:

            def announce() -> None:
                # Whoever reads the command's output waits until nobody holds it open.
                nowhere = os.open(os.devnull, os.O_RDWR)
                for stream in range(3):
                    os.dup2(nowhere, stream)
                pipe.write(b"\0")
                pipe.close()

            try:
                serve(announce)
                status = 0
            except (Error, OSError, ValueError, ImportError) as error:
                if pipe.closed:
                    log(str(error))
                else:
                    pipe.write(os.fsencode(str(error)))
    finally:
        os._exit(status)
