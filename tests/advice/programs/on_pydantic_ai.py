import trial
from pydantic_ai import Agent


def converse(questions, **options):
    agent, history = Agent(f"anthropic:{trial.MODEL}", instructions=trial.POLICY, **options), []
    for question in questions:
        history = agent.run_sync(question, message_history=history).all_messages()  # CALLS


trial.main(converse)
