// Which threshold? Preview a target, and compare it with the active one.
import { call, get } from "scorenorm/api.js";
import { account, curves, missingScores, rejectedUsers, whyThisMethod } from "scorenorm/calibration.js";
import { eventually, explained, form } from "scorenorm/controls.js";
import { columns, el, folded, hint, row, section, warning } from "scorenorm/dom.js";
import { checkbox, choice, numberField, percentField } from "scorenorm/fields.js";
import { applyLabels } from "scorenorm/messages.js";
import { Done } from "scorenorm/navigation.js";
import { activation, historyList, policiesTable, replay } from "scorenorm/policies.js";
import { METHODS, listed, sideOf } from "scorenorm/words.js";

const TARGETS = {
  fmr: "Impostors are rarely accepted",
  "client-centered": "Most users are rarely rejected",
  fnmr: "Few false rejects overall",
  eer: "Equal error rates",
  fixed: "The vendor's threshold",
};
// The same request so soon after its answer is a second click.
const REPEAT_MILLISECONDS = 5_000;
let last = {};

const ofMethods = (at) => Object.fromEntries(Object.entries(METHODS).map(([name, words]) => [name, words[at]]));

export async function thresholdView(place) {
  const { system, query, path } = place;
  const read = (id) => id && get(path(`/calibrations/${Number(id)}`));
  const [shown, active, { policies }] = await Promise.all([
    read(query.calibration ?? system.active_calibration_id),
    read(system.active_calibration_id),
    get(path("/policies")),
  ]);
  return [
    section(
      "What should hold?",
      targetForm(place, shown),
      hint("A preview changes no decision. Targets are met with 95% confidence."),
    ),
    shown && el("div", { class: "linked" }, details(place, shown, shown.id !== active?.id && active, policies)),
    policies.length > 0 && section("Policies", policiesTable(place, policies)),
    section("History", historyList(place, policies)),
  ];
}

async function preview({ path, at }, body) {
  const request = path() + JSON.stringify(body);
  const repeats = last.request === request && !(Date.now() > last.answered + REPEAT_MILLISECONDS);
  const mine = (last = { request, key: repeats ? last.key : crypto.getRandomValues(new Uint32Array(4)).join("-") });
  const made = await call("POST", path("/calibrations"), { body, headers: { "Idempotency-Key": mine.key } });
  Object.assign(mine, { answered: Date.now(), id: made.id, method: body.method });
  return new Done(`Calibration ${made.id} is ready to look at.`, at("threshold", { calibration: made.id }));
}

// What was asked for, which under "Pick the best" is not what it got.
function methodAskedFor(shown) {
  if (!shown) return "auto";
  if (shown.id === last.id) return last.method;
  return shown.comparison || Object.values(shown.fusion?.members ?? {}).some((each) => each.comparison)
    ? "auto"
    : shown.method;
}

function targetForm(place, shown) {
  const { kind, system } = place;
  const before = shown?.target ?? {};
  const vendors = before.kind === "fixed" && shown.method === "raw";
  const method = choice("Method", "method", ofMethods(0), methodAskedFor(shown));
  const groups = {
    fmr: [percentField("False matches at most", "fmr", before.fmr ?? 0.001), method],
    "client-centered": [
      percentField("Share of users", "share", before.share ?? 0.95),
      percentField("Rejected at most", "max_frr", before.max_frr ?? 0.05),
      method,
    ],
    fnmr: [percentField("False rejects at most", "fnmr", before.fnmr ?? 0.02), method],
    eer: [method],
    fixed: [
      numberField(`Accept scores ${sideOf(system.direction)}`, "threshold", {
        value: vendors && before.threshold,
        required: true,
      }),
    ],
  };
  const kinds = Object.entries(TARGETS).filter(([name]) => kind === "matcher" || name !== "fixed");
  const target = choice(
    "Target",
    "kind",
    Object.fromEntries(kinds),
    before.kind === "fixed" && !vendors ? "fmr" : before.kind,
  );
  const explanation = explained(method, ofMethods(1));
  const inputs = [
    ...new Set([
      ...Object.values(groups)
        .flat()
        .filter((each) => each !== method),
      method,
    ]),
  ];
  const showGroup = () => {
    for (const label of inputs) label.hidden = label.control.disabled = !groups[target.control.value].includes(label);
    explanation.hidden = method.hidden;
  };
  target.addEventListener("change", showGroup);
  showGroup();
  const more = folded(
    "Limits and measures",
    row(
      percentField("Never activate above false matches of", "max_fmr", shown?.max_fmr ?? 0.2, 100),
      percentField("Or above false rejects of", "max_fnmr", shown?.max_fnmr ?? 0.5, 100),
      checkbox(
        "Use measures where they help",
        "measures",
        !shown?.measures?.left_out.some((each) => each.reason === "not_asked_for"),
      ),
    ),
  );
  more.open = Boolean(shown && (shown.lockout || shown.estimates.fmr > shown.max_fmr));
  more.addEventListener("invalid", () => (more.open = true), true);
  const submit = ({ method = "raw", max_fmr, max_fnmr, measures, ...target }) =>
    preview(place, { target, method, max_fmr, max_fnmr, measures });
  return form([target, inputs, explanation, more], "Preview", submit);
}

function details(place, shown, active, policies) {
  const others = shown.policies.filter((name) => name !== "default");
  const state = shown.active ? `active${others.length ? ` for ${listed(shown.policies)}` : ""}` : "not active";
  return [
    section(
      `Calibration ${shown.id}: ${state}`,
      shown.lockout && warning(applyLabels(shown.lockout)),
      account(place, shown, active),
      activation(place, shown),
    ),
    eventually(() => replay(place, shown, policies)),
    whyThisMethod(shown),
    columns(
      place.kind === "matcher"
        ? section(
            "How often users are rejected",
            eventually(() => rejectedUsers(place, shown)),
          )
        : section("When a score is missing", missingScores(shown)),
      section(
        "Errors at every threshold",
        eventually(() => curves(place, shown, active)),
      ),
    ),
  ];
}
