import trial
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.anthropic import Claude

OF_THE_MODEL = {"cache_system_prompt", "extended_cache_time", "request_params"}


def converse(questions, **options):
    agent = Agent(
        model=Claude(trial.MODEL, **{key: options.pop(key) for key in OF_THE_MODEL & {*options}}),
        instructions=trial.POLICY,
        db=InMemoryDb(),
        add_history_to_context=True,
        telemetry=False,
        **options,
    )
    for question in questions:
        agent.run(question)  # CALLS


trial.main(converse)
