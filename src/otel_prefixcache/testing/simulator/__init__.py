"""A model provider with a prompt cache, written from the providers' published rules.

It imports nothing from the rest of the package, so that it can check the analysis.
"""

from .exchange import Call, Failure, ScriptedReply, ToolCall
from .provider import SimulatedProvider

__all__ = ["Call", "Failure", "ScriptedReply", "SimulatedProvider", "ToolCall"]
