import litellm
import trial


def converse(questions, **options):
    history = [{"role": "system", "content": trial.POLICY}]
    for question in questions:
        history.append({"role": "user", "content": question})
        reply = litellm.completion(f"anthropic/{trial.MODEL}", history, **options)  # CALLS
        history.append({"role": "assistant", "content": reply.choices[0].message.content})


trial.main(converse)
