import anthropic

import otel_prefixcache

client, messages = anthropic.Anthropic(), []
with otel_prefixcache.session("order-7"):
    for turn in range(1, 7):
        messages.append({"role": "user", "content": f"Question {turn}. " * 300})
        system = f"The time of day is now 09:1{turn}:00. " + "Be brief and exact. " * 400
        with client.messages.stream(
            model="claude-sonnet-4-6",
            max_tokens=50,
            cache_control={"type": "ephemeral"},
            system=system,
            messages=messages,
        ) as stream:
            messages.append({"role": "assistant", "content": stream.get_final_text()})
