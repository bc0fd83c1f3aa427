"""Child processes that can be killed at any moment, ignore Ctrl-C, and never outlive their parent."""

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

import psutil
from loky.backend.context import get_context

Receive = Callable[[], Any]
Send = Callable[[Any], None]

# Idle BLAS threads spin, which would disturb timing on a CPU. The children are parallel enough as it is.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class _Raised(NamedTuple):
    error: Exception


class Died(NamedTuple):
    """A child's last message."""

    reason: str
    was_overdue: bool


class Child:
    """Runs `serve(receive, send, *arguments)` in a new process. If that raises, so does `messages`."""

    def __init__(self, serve: Callable[..., None], *arguments: object) -> None:
        context = get_context("loky")  # unlike the standard library's, it does not run the main script again
        self.connection, theirs = context.Pipe()
        self.deadline = float("inf")  # on the monotonic clock; a child that is silent past it is killed
        self._process = context.Process(
            target=_main, args=(theirs, serve, arguments), env=_ENVIRONMENT, daemon=True
        )
        with _holding_back_ctrl_c():
            self._process.start()
        theirs.close()

    def send(self, message: object) -> None:
        with suppress(OSError):  # `messages` tells of its death
            self.connection.send(message)

    def messages(self) -> list[Any]:
        """What has come since the last call. It does not wait."""
        messages = []
        try:
            while self.connection.poll():
                messages.append(self.connection.recv())
        except EOFError, OSError:
            self._process.join(1)
            messages.append(Died(f"its process ended with exit code {self._process.exitcode}", False))
        if not messages and time.monotonic() > self.deadline:
            messages.append(Died("it did not finish in time", True))
        for message in messages:
            if isinstance(message, _Raised):
                raise message.error
        if messages and isinstance(messages[-1], Died):
            self.kill()
        return messages

    def last_words(self) -> list[Any]:
        """Kills it, and gives what it had sent."""
        self.kill(wait=False)
        self._process.join()
        messages = []
        with suppress(EOFError, OSError):
            while self.connection.poll():
                messages.append(self.connection.recv())
        self.connection.close()
        return messages

    def kill(self, *, wait: bool = True) -> None:
        if self._process.exitcode is None:
            with suppress(psutil.Error):
                psutil.Process(self._process.pid).kill()
        if wait:
            self._process.join()
            self.connection.close()


@contextmanager
def _holding_back_ctrl_c() -> Iterator[None]:
    """Where a child can inherit this, Ctrl-C does not break into the imports that come before `_main`."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # its own first start would lift the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _main(connection: Any, serve: Callable[..., None], arguments: tuple[object, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    inbox: queue.SimpleQueue[object] = queue.SimpleQueue()

    def listen() -> None:
        # The pipe closes however the parent ends. This thread sees that even while a kernel runs for ever.
        try:
            while True:
                inbox.put(connection.recv())
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    try:
        serve(inbox.get, connection.send, *arguments)
    except Exception as error:
        with suppress(OSError):
            connection.send(
                _Raised(error if type(error).__module__ != "pyopencl._cl" else RuntimeError(str(error)))
            )
    finally:
        os._exit(1)
