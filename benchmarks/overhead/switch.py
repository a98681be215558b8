"""Turns an instrumentor's patches on and off without telling it, so that it keeps its state."""

import sys

# Whatever a call may pass through, down to its HTTP library.
_PACKAGES = (
    *("anthropic", "openai", "litellm", "boto3", "botocore", "google"),
    *("httpx", "httpx2", "requests", "urllib3", "aiohttp"),
)


class Switch:
    """Calls `instrument`, and finds what that replaced in the libraries' modules and classes.

    Only what is loaded by then is found, so make a call first.
    """

    def __init__(self, instrument):
        self.on = False
        self._functions = []
        before = {owner: dict(vars(owner)) for owner in _namespaces()}
        instrument()
        for owner, old in before.items():
            for name, patched in list(vars(owner).items()):
                if patched is old.get(name) or not callable(patched):
                    continue
                if isinstance(owner, type):
                    bare = next(before[k][name] for k in owner.__mro__ if name in before.get(k, ()))
                    setattr(owner, name, _Either(self, bare, patched))
                elif name in old:
                    self._functions.append((owner, name, (old[name], patched)))

    def set(self, on):
        self.on = on
        for module, name, sides in self._functions:
            setattr(module, name, sides[on])


class _Either:
    """Stays in the class: assigning to one would void the interpreter's caches for each call."""

    def __init__(self, switch, bare, patched):
        self._switch = switch
        self._sides = bare, patched

    def __get__(self, instance, owner=None):
        return self._sides[self._switch.on].__get__(instance, owner)


def _namespaces():
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _PACKAGES:
            yield module
            for value in list(vars(module).values()):
                # Not isinstance, which would make the SDKs' lazy proxies load.
                if issubclass(type(value), type) and value.__module__ == name:
                    yield value
