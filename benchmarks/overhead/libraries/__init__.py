"""The client libraries, each on a transport that never leaves the process.

A module has `STEPS`, those of the library's own that are timed beneath the instrumentor, and
`connect(cell, provider, own_tracing)`, which returns the function that makes a call.
"""

URL = "http://127.0.0.1:9"
