import json

import trial
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

from otel_prefixcache.testing import Reply, ToolCall

OF_THE_AGENT = {"inject_date", "date_format"}


@tool
def look_up(parcel: int) -> str:
    """Find a parcel."""
    return trial.scans(parcel)


def converse(questions, tools=(), **options):
    settings = {key: options.pop(key) for key in OF_THE_AGENT & {*options}}
    llm = LLM(model=f"anthropic/{trial.MODEL}", **options)
    agent = Agent(
        role="Clerk", goal="Help", backstory=trial.POLICY, llm=llm, tools=tools, **settings
    )
    for question in questions:
        task = Task(description=question[:20], expected_output="A place", agent=agent)
        Crew(agents=[agent], tasks=[task], tracing=False).kickoff()  # CALLS


def reply(body):
    done = json.dumps(body["messages"]).count('"tool_result"')
    return (
        Reply("", [ToolCall("look_up", {"parcel": done})])
        if body.get("tools") and done < 5
        else "Bern."
    )


trial.main(converse, reply)
