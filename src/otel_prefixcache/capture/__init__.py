"""The only code that knows SDK internals. It hands on request bytes, reply bytes and times."""
