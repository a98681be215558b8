"""CPU added to each model call, by us and by other instrumentors.

The command starts one worker per contender, because some cannot share a virtualenv, and gives
them short turns in rotation, so that the machine's noise falls on all alike. A worker makes every
call twice through the real SDK, bare and instrumented, and the difference is the added CPU.
"""
