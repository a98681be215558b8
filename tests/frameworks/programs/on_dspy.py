"""Makes two calls with the engine that is named on the command line."""

import sys

import dspy

model = dspy.LM("openai/gpt-4.1", cache=False, engine=sys.argv[1])
for question in ("Which city?", "Which street?"):
    model(question)
