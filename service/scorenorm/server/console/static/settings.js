// How is this matcher or fusion defined, and what does it keep?
import { amend, call, get } from "scorenorm/api.js";
import { action, confirmed, eventually, form } from "scorenorm/controls.js";
import { hint, link, paragraph, section, success } from "scorenorm/dom.js";
import { choice, field, numberField } from "scorenorm/fields.js";
import { Done, linkTo } from "scorenorm/navigation.js";
import { counted, inOwnUnits, percent } from "scorenorm/numbers.js";

const DIRECTIONS = { higher: "Higher (similarities)", lower: "Lower (distances)" };
const TRANSFORMS = {
  none: "None",
  logit: "For scores from 0 to 1",
  atanh: "For scores from −1 to 1",
  log: "For distances with a long tail",
};
const STRANGERS = { refuse: "Are refused", population: "Are judged like a typical user" };
const RULES = { trained: "Trained weights", sum: "Plain sum" };

export const scaleFields = (matcher) => [
  choice("Genuine scores are", "direction", DIRECTIONS, matcher.direction),
  choice("Transform", "transform", TRANSFORMS, matcher.transform),
];

export const ruleFields = (fusion) => [
  choice("Rule", "rule", RULES, fusion.rule),
  numberField("Use only each user's best (optional)", "use_best", {
    value: fusion.use_best,
    min: 1,
    max: 5,
    whole: true,
  }),
];

async function outsiders({ system, path }, low, high) {
  const { points } = system.users ? await get(path("/menagerie"), { limit: 1 }) : { points: [] };
  const outside = points
    .map((each) => inOwnUnits(system, each.genuine_mean))
    .filter((score) => score < low || score > high);
  return (
    outside.length > 0 &&
    `The typical genuine score of ${percent(outside.length / points.length)} of users lies outside this range, and would be refused.`
  );
}

function matcherSettings(place) {
  const { system, path } = place;
  const scale = scaleFields(system);
  for (const each of scale) each.control.disabled = system.users > 0;
  const fields = [
    scale,
    numberField("Lowest valid score", "low", { value: system.score_range?.[0] }),
    numberField("Highest valid score", "high", { value: system.score_range?.[1] }),
    choice("Users without scores", "unknown_users", STRANGERS, system.unknown_users),
    numberField("Genuine scores needed", "min_genuine", {
      value: system.min_genuine,
      min: 0,
      max: 1e9,
      whole: true,
      required: true,
    }),
    numberField("Impostor scores needed", "min_impostor", {
      value: system.min_impostor,
      min: 0,
      max: 1e9,
      whole: true,
      required: true,
    }),
    field("Measures, between commas", "measures", { value: system.measures.join(", ") }),
  ];
  const save = async ({ low, high, measures, ...rest }) => {
    if ((low == null) !== (high == null)) throw new Error("Give both ends of the range, or neither.");
    const wanted = {
      ...rest,
      score_range: low == null ? null : [low, high],
      measures: measures.match(/[^\s,]+/g) ?? [],
    };
    if (low != null && low >= high) throw new Error("The lowest valid score must be below the highest.");
    const doubts = [
      wanted.unknown_users !== system.unknown_users &&
        wanted.unknown_users === "population" &&
        "Anyone who scores well enough will get in under any id, enrolled or not.",
      low != null && String(wanted.score_range) !== String(system.score_range) && (await outsiders(place, low, high)),
      system.active_calibration_id && "These settings apply to decisions at once.",
    ].filter(Boolean);
    if (doubts.length && !(await confirmed(place, doubts.join(" "), "Save"))) return null;
    await amend(path(), system, wanted, ["direction", "transform"]);
    Object.assign(system, wanted);
    return success("The settings have been saved.");
  };
  return section(
    "Definition",
    form(fields, "Save settings", save),
    system.users > 0 &&
      hint(
        "The direction and transform are fixed while there are scores. To correct them, ",
        link(place.at("data"), "export the scores and remove their batches"),
        " first.",
      ),
    hint(
      "Leave error codes outside the range of valid scores. A measure is a number about each attempt, such as its sample's quality.",
    ),
  );
}

function fusionSettings({ system, path }) {
  const members = system.matchers.flatMap((name, at) => [
    at > 0 && ", ",
    link(linkTo("matcher", name, "health"), name),
  ]);
  const save = async (wanted) => {
    await amend(path(), system, wanted, ["matchers"]);
    Object.assign(system, wanted);
    return success("The settings have been saved. They take effect with the next calibration.");
  };
  return section(
    "Definition",
    paragraph("It fuses ", members, ". For other matchers, create another fusion."),
    form(ruleFields(system), "Save settings", save),
  );
}

async function controlsForm(place) {
  const path = place.path("/controls");
  const stored = await get(path);
  const minutes = stored.failure_window_seconds && Number((stored.failure_window_seconds / 60).toPrecision(12));
  const fields = [
    numberField("Keep decisions for days", "keep_decisions_days", {
      value: stored.keep_decisions_days,
      min: 0,
      max: 36_500,
    }),
    numberField("Lock after failures", "max_failures", { value: stored.max_failures, min: 1, max: 1e6, whole: true }),
    numberField("Within minutes", "failure_window_seconds", {
      value: minutes,
      min: 0.001,
      max: 5e7,
      convert: (value) => Number((60 * value).toPrecision(10)),
    }),
  ];
  const save = async (wanted) => {
    const days = wanted.keep_decisions_days;
    // With the record off, earlier decisions may still be kept.
    const shortens =
      days != null &&
      days < (stored.keep_decisions_days ?? Infinity) &&
      (await get(place.path("/decisions"), { limit: 1 })).decisions.length;
    const losses = [
      shortens && `Kept decisions older than ${days} days will be deleted. This can't be undone.`,
      stored.max_failures &&
        !wanted.max_failures &&
        "Everyone who is locked after failures will be unlocked, and impostors can try without limit.",
    ].filter(Boolean);
    if (losses.length && !(await confirmed(place, losses.join(" "), "Save"))) return null;
    const changes = Object.entries(wanted).filter(([name, value]) => value !== stored[name]);
    await call("PATCH", path, { body: Object.fromEntries(changes) });
    Object.assign(stored, wanted);
    return success("The controls have been saved.");
  };
  return [
    form(fields, "Save controls", save),
    hint(
      "Empty means off. Decisions are personal data. A lock lasts as many minutes as failures count, or else until you lift it.",
    ),
  ];
}

async function remove(place) {
  const { kind, name, system, path } = place;
  const holds = system.users ? `the scores of ${counted(system.users, "user")}, ` : "";
  const typed = field("Type its name to delete it", "typed", {
    required: true,
    pattern: `\\s*${name.replaceAll(".", "\\.")}\\s*`,
    title: name,
  });
  if (
    !(await confirmed(
      place,
      `This deletes ${holds}its calibrations and its kept decisions, and can't be undone.`,
      "Delete",
      [typed],
    ))
  )
    return null;
  await call("DELETE", path(), { query: { confirm: name } });
  return new Done(`The ${kind} ${name} has been deleted.`, "#/");
}

export const settingsView = (place) => [
  place.kind === "matcher" ? matcherSettings(place) : fusionSettings(place),
  section(
    "The record of decisions, and the limit on attempts",
    eventually(() => controlsForm(place)),
  ),
  section(
    "Delete",
    action(`Delete this ${place.kind}`, () => remove(place)),
  ),
];
