"""Runs a server beside the main thread, which waits for the program and takes its signals."""

import asyncio
import threading
from collections.abc import Callable, Coroutine


def serve_in_thread(
    serve: Callable[[asyncio.Event], Coroutine[None, None, None]],
) -> Callable[[], None]:
    """Returns the function that sets `serve`'s event, and waits for it to end."""
    closing, runner = asyncio.Event(), asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()

    def run() -> None:
        with runner:
            runner.run(serve(closing))

    def stop() -> None:
        loop.call_soon_threadsafe(closing.set)
        thread.join()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return stop
