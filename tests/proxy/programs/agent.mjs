// A hand-written agent. With the argument "clock", its system prompt changes on every turn.
const messages = [];
for (let turn = 1; turn <= 6; turn++) {
  const now = process.argv[2] === "clock" ? `09:1${turn}:00` : "09:00:00";
  messages.push({ role: "user", content: `Question ${turn}. `.repeat(300) });
  const response = await fetch(new URL("/v1/messages", process.env.ANTHROPIC_BASE_URL), {
    method: "POST",
    headers: { "content-type": "application/json", "x-api-key": "dummy" },
    body: JSON.stringify({
      model: "claude-sonnet-4-6",
      max_tokens: 50,
      stream: true,
      cache_control: { type: "ephemeral" },
      system: `It is ${now}. ${"Be brief and exact. ".repeat(400)}`,
      messages,
    }),
  });
  const events = (await response.text()).match(/^data: .*/gm).map((line) => JSON.parse(line.slice(6)));
  messages.push({ role: "assistant", content: events.map((e) => e.delta?.text ?? "").join("") });
}
