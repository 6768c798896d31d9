// The recorded sessions, and the episodes of one with their outcomes.

import { address, get } from "./api.js";
import { button, element } from "./dom.js";

const ROWS_AT_ONCE = 200;

const sessionLink = (name) => `#sessions?${new URLSearchParams({ name })}`;
const episodesLink = (paths) =>
  `#episodes?${new URLSearchParams(paths.map((path) => ["path", path]))}`;

export const title = ({ trial, recording }) =>
  trial
    ? `trial ${trial.number}`
    : recording
        .split("/")
        .at(-1)
        .replace(/\.mcap$/, "");

function episodeTable(episodes) {
  const chosen = new Set();
  const compare = button("Compare the two", () => (location.hash = episodesLink([...chosen])));
  compare.disabled = true;

  const row = (episode) => {
    const { recording, result } = episode;
    const onchange = ({ target }) => {
      chosen[target.checked ? "add" : "delete"](recording);
      compare.disabled = chosen.size !== 2;
    };
    const cells = [
      element("input", { type: "checkbox", ariaLabel: `Compare ${title(episode)}`, onchange }),
      element("a", { href: episodesLink([recording]) }, title(episode)),
      element("b", { className: result }, result),
      episode.policy,
      episode.stage,
      episode.duration_s.toFixed(1),
      episode.note ?? episode.reason,
    ];
    return element(
      "tr",
      {},
      cells.map((cell) => element("td", {}, cell)),
    );
  };
  const headings = ["", "Episode", "Result", "Policy", "Stage", "Seconds", "Note or reason"];
  const head = headings.map((heading) => element("th", {}, heading));
  const table = element("table", {}, element("tr", {}, head));

  const waiting = [...episodes];
  const more = button("Show more", () => {
    table.append(...waiting.splice(0, ROWS_AT_ONCE).map(row));
    more.hidden = !waiting.length;
  });
  more.click();
  return [compare, element("div", { className: "scroll" }, table), more];
}

async function sessionCard(name) {
  const { findings, report } = await get("session", { path: name });
  const odd = [...report.unreadable.map(({ error }) => error), ...report.remarks];
  const whole = { href: address("report", { path: name }), target: "_blank", rel: "noopener" };
  return [
    element("h2", {}, name, " ", element("a", whole, "Full report")),
    ...findings.map((text) => element("p", {}, text)),
    ...odd.map((text) => element("p", { className: "refused" }, text)),
    ...episodeTable(report.episodes),
  ];
}

export async function showSessions(root, query) {
  const [list, card] = [0, 1].map(() => element("section", { className: "card" }));
  root.replaceChildren(list, card);
  const { folder, sessions } = await get("sessions");
  const name = query.get("name") ?? sessions[0]?.name;

  const links = sessions.map((session) =>
    element(
      "a",
      { href: sessionLink(session.name), ariaCurrent: session.name === name ? "true" : null },
      session.name === "." ? "The folder itself" : session.name,
      element("small", {}, session.episodes),
    ),
  );
  list.append(
    element("h2", {}, "Sessions"),
    element("p", { className: "hint" }, folder),
    element("div", { className: "list" }, links),
  );
  card.append(...(name ? await sessionCard(name) : ["No episode has been recorded here yet."]));
}
