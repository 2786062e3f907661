// What was decided, and who is locked?
import { call, download, get } from "scorenorm/api.js";
import { explanation } from "scorenorm/attempts.js";
import { action, form, paged } from "scorenorm/controls.js";
import { el, fill, hint, link, row, section, strong, table } from "scorenorm/dom.js";
import { choice, field } from "scorenorm/fields.js";
import { problem } from "scorenorm/messages.js";
import { Done, announce, userLink } from "scorenorm/navigation.js";
import { when } from "scorenorm/numbers.js";
import { DECISIONS, LABELS, underPolicy } from "scorenorm/words.js";

const PAGE = 20;

function labelChoice(place, { decision_id, label, user_id, at }) {
  const { control } = choice("", "label", { "": "Unknown", ...LABELS }, label ?? "");
  const outcome = el("div", { "aria-live": "polite" });
  let [stored, saving] = [control.value, Promise.resolve()];
  const save = async (value) => {
    try {
      await call("PUT", place.path(`/decisions/${decision_id}/label`), { body: { label: value || null } });
      stored = value;
      fill(outcome, el("p", { class: "success quiet" }, "Saved"));
    } catch (error) {
      control.value = stored;
      if (outcome.isConnected) fill(outcome, problem(error));
      else announce(`${place.name}: decisions`, place.at("decisions"), problem(error));
    }
  };
  control.ariaLabel = `Who it really was, for ${user_id} on ${when(at)}`;
  // One after the other, so that the last choice is the one that stays.
  control.addEventListener("change", () => (saving = saving.then(save.bind(null, control.value))));
  return [control, outcome];
}

async function nothingKept({ path, at }) {
  if ((await get(path("/controls"))).keep_decisions_days) return hint("No kept decision matches.");
  return hint("Decisions are not being kept. ", link(at("settings"), "Switch the record on"), " to see them here.");
}

export function decisionsList(place, filter, size = PAGE) {
  const measures = ({ measures: sent }) => {
    const flat = Object.entries(sent ?? {}).flatMap(([name, own]) =>
      own && typeof own === "object" ? Object.entries(own) : [[name, own]],
    );
    return flat.length > 0 && hint(flat.map(([name, value]) => `${name} ${value ?? "missing"}`).join(", "));
  };
  const cells = (kept) => [
    when(kept.at),
    userLink(place, kept.user_id),
    [strong(DECISIONS[kept.decision]), underPolicy(kept.policy)],
    [explanation(place, kept), measures(kept)],
    labelChoice(place, kept),
  ];
  return paged(place.query, size, async (offset) => {
    const { decisions, next } = await get(place.path("/decisions"), { ...filter, limit: size, offset });
    if (!decisions.length) return { total: 0, content: await nothingKept(place) };
    const exporting = action("Export as CSV", () =>
      download(place.path("/decisions.csv"), filter, `${place.name}-decisions.csv`),
    );
    return {
      more: Boolean(next),
      content: [table(["When", "User", "Decision", "Why", "Who it really was"], decisions.map(cells)), row(exporting)],
    };
  });
}

export function decisionsView(place) {
  const { user_id, decision, since } = place.query;
  const fields = [
    field("User id", "user_id", { value: user_id, size: 14 }),
    choice("Decision", "decision", { "": "Any", ...DECISIONS }, decision),
    field("Since", "since", { type: "date", value: since, max: "9999-12-31" }),
  ];
  const filter = { user_id, decision, since: since && new Date(`${since}T00:00`).toISOString() };
  return section(
    "Kept decisions, newest first",
    form(fields, "Show", (values) => new Done(null, place.at("decisions", values))),
    decisionsList(place, filter),
    hint("Saying who it really was feeds the health verdict and replays. It changes no user's profile."),
  );
}
