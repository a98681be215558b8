from otel_prefixcache.telemetry.errors import InternalErrors


def test_an_unreadable_reply_does_not_silence_a_fault_in_reading_one(caplog):
    errors = InternalErrors(strict=False, count=lambda stage: None)
    for _ in range(2):
        errors.unreadable("reply")
        errors.internal("reply", ZeroDivisionError())
    assert caplog.text.count("could not be read") == caplog.text.count("Internal error") == 1
