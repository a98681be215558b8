"""The ways in which one scenario is run."""

from contextlib import nullcontext

import pytest

import otel_prefixcache
from tests.support.agents import FLAVOURS


def on(*flavours):
    return pytest.mark.parametrize("flavour", flavours, ids=str)


every_flavour = on(*FLAVOURS)
tails = pytest.mark.parametrize("tail", [False, True], ids=["plain", "tail"])
naming = pytest.mark.parametrize("named", [False, True], ids=["unnamed", "named"])


def scope(named):
    return otel_prefixcache.session("task") if named else nullcontext()
