"use strict";
// The list of sessions. The address holds the chosen one and the filter: #session=ID&filter=WORDS.

const curves = JSON.parse(document.getElementById("curves").textContent);
const list = document.getElementById("sessions");
const filter = document.getElementById("filter");
const sessions = curves.map((curve, i) => ({ curve, item: list.children[i], link: list.children[i].firstElementChild }));
let shown = null;

const address = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;

// An exact id first, then one that differs only in case. The rest stay worst first.
function matching(wanted) {
  const lower = wanted.toLowerCase();
  const words = lower.split(/\s+/);
  const nearness = ({ curve }) => (curve.id === wanted) + (curve.id.toLowerCase() === lower);
  return sessions
    .filter(({ curve }) => words.every((word) => `${curve.id} ${curve.tags}`.toLowerCase().includes(word)))
    .sort((a, b) => nearness(b) - nearness(a));
}

function showList(matches, chosen, wanted) {
  // Moving an item would take the keyboard's focus from it.
  if (matches.length !== list.children.length || matches.some(({ item }, i) => item !== list.children[i])) {
    list.replaceChildren(...matches.map(({ item }) => item));
  }
  for (const session of matches) {
    session.link.href = address({ session: session.curve.id, filter: wanted });
    session.link.setAttribute("aria-current", session === chosen);
  }
  document.getElementById("matches").textContent = !wanted ? ""
    : matches.length ? `${matches.length} of ${sessions.length} listed sessions` : `No listed session matches “${wanted}”.`;
  if (!chosen) return;
  const [frame, item] = [list, chosen.item].map((each) => each.getBoundingClientRect());
  if (item.top < frame.top || item.bottom > frame.bottom) list.scrollTop += item.top - frame.top;
}

function showSession(session, missing) {
  document.getElementById("chosen").textContent = session?.curve.id ?? "No session to show";
  document.getElementById("about").textContent = session?.curve.about ?? missing;
  document.getElementById("session").hidden = !session;
  if (session && session !== shown) {
    chartSession(session.curve);
    tabulateSession(session.curve);
  }
  shown = session;
}

function follow() {
  const state = new URLSearchParams(location.hash.slice(1));
  const [id, wanted] = [state.get("session"), state.get("filter") ?? ""];
  if (filter.value.trim() !== wanted) filter.value = wanted;
  const matches = matching(wanted);
  const chosen = id === null ? matches[0] : matches.find(({ curve }) => curve.id === id);
  showList(matches, chosen, wanted);
  showSession(chosen, matches.length ? `This page lists no session “${id}”.` : "Change or clear the filter.");
}

const reveal = () => document.getElementById("detail").scrollIntoView({ block: "nearest" });

// Typing adds one step to the history, so that Back undoes the filter and not a letter of it.
filter.addEventListener("input", () => {
  const next = address({ filter: filter.value.trim() });
  history[history.state?.typed ? "replaceState" : "pushState"]({ typed: true }, "", next);
  follow();
});
document.addEventListener("click", (event) => {
  if (event.target.closest('a[href^="#session="]')) reveal();
});
document.getElementById("skip").addEventListener("click", (event) => {
  event.preventDefault(); // its own address would replace the session's
  document.getElementById("detail").focus();
});
addEventListener("hashchange", follow);
follow();
if (location.hash.includes("session=")) reveal();
