import trial
from smolagents import CodeAgent, LiteLLMModel


def converse(questions, **options):
    agent = CodeAgent([], LiteLLMModel(f"anthropic/{trial.MODEL}", **options), verbosity_level=-1)
    for question in questions:
        agent.run(question, reset=False)  # CALLS


trial.main(converse, lambda body: f"<code>final_answer({len(body['messages'])})</code>")
