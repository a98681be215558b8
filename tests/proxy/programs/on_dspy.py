"""With the argument "clock", its instructions change on every turn."""

import sys

import dspy

dspy.configure(lm=dspy.LM("openai/gpt-4.1", cache=False))
history = []
for turn in range(1, 7):
    now = f"09:1{turn}:00" if sys.argv[1] == "clock" else "09:00:00"
    instructions = f"It is {now}. " + "Be brief and exact. " * 400
    signature = dspy.Signature("question, history: dspy.History -> answer", instructions)
    question = f"Question {turn}. " * 100
    reply = dspy.Predict(signature)(question=question, history=dspy.History(messages=history))
    history.append({"question": question, "answer": reply.answer})
