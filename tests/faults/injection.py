"""Raises an exception in each of our functions in turn, as a program runs."""

import inspect
import re
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import otel_prefixcache
from tests.calls.harness import instrumented

PACKAGE = Path(otel_prefixcache.__file__).parent
# `session()` is the application's own call, and the error handler is what the guards report to.
UNGUARDED = ("testing", "named_sessions", "__init__", "telemetry/errors")
# A fault is raised as a function is entered, so before any `try` of its own. These are the ones
# that the SDKs call, and those whose own `try` or `finally` keeps the others' faults in.
GUARDS = re.compile(
    r"ClientHooks\.(_wrap_\w+\.<locals>\.\w+|_begin|_end)|_unrecorded"
    r"|_tapped\.<locals>\.Tapped\.\w+|_(AsyncChunks|Decoder|EndOnly)\.\w+"
    r"|around(\.<locals>\.call\w*)?|install\.<locals>\.wrap\.<locals>\.connect"
    r"|Adapter\.(watching\w*\.<locals>\.send|telling\.<locals>\.wrap\.<locals>\.step|_enter|_leave)"
    r"|_Tap\.__call__"
    r"|_(reading|reading_async|closing)\.<locals>\.\w+"
    r"|_(async_)?frames|_parse_(async_)?event"
    r"|Listener\.(feed|flush|end)|BatchResults\.feed|Recorder\.end_task"
)
# The span is not yet tracked when these run.
BEFORE_THE_SPAN = ("Emitter.start", "at_start", "_span_name", "is_placeholder")
SECRET = "words of the prompt"


def file_of(code):
    return code.co_filename.removeprefix(f"{PACKAGE}/")


@contextmanager
def on_each_function(visit):
    def trace(frame, event, argument):
        code = frame.f_code
        del frame  # a function that holds the frame below it is taken for a signal handler
        if not file_of(code).startswith(("/", "<", *UNGUARDED)) and not GUARDS.fullmatch(
            code.co_qualname
        ):
            visit(code)

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def strike_each(program, calls, caplog, subtests, folder=""):
    """Run the program once for each function under `folder` that it reaches, which then fails."""
    bare, reached, struck = program(), {}, set()
    with instrumented(), on_each_function(reached.setdefault):
        program()

    def strike(code):
        if code is target:
            struck.add(code)
            raise ZeroDivisionError(SECRET)

    def discarded(unraisable):
        """A generator that is dropped unread is entered only to be closed, and has no caller."""
        if inspect.isgenerator(unraisable.object) and unraisable.object.gi_code is target:
            struck.discard(target)
        else:
            usual_hook(unraisable)

    usual_hook = sys.unraisablehook
    for target in (code for code in reached if file_of(code).startswith(folder)):
        with subtests.test(f"{file_of(target)}: {target.co_qualname}"):
            caplog.clear()
            with instrumented(strict=False) as recording:
                with on_each_function(strike), pytest.MonkeyPatch.context() as patch:
                    patch.setattr(sys, "unraisablehook", discarded)
                    assert program() == bare
                errors = recording.total("prefixcache.errors")
            # A fault in capture may lose a call. One in any later stage still leaves its span.
            in_capture = file_of(target).startswith("capture/")
            if not in_capture and target.co_qualname not in BEFORE_THE_SPAN:
                assert recording.started == len(recording.spans) >= calls
            assert SECRET not in caplog.text + "".join(span.to_json() for span in recording.spans)
            if target in struck:  # A cache can keep a function from being reached again.
                assert 1 <= caplog.text.count("Internal error") <= errors
    return struck
