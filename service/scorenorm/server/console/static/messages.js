// Chooses the console's wording for the service's problems and notes.
import { el } from "scorenorm/dom.js";
import { capitalized, FILE_OPTIONS, METHODS } from "scorenorm/words.js";

// By problem type. The service's own text for these names a call that only a program can make.
const PROBLEM_TEXTS = {
  "matcher-not-found": "There is no matcher of this name.",
  "fusion-not-found": "There is no fusion of this name.",
  "user-not-found": "This user has no scores here. Ids are case-sensitive.",
  "batch-not-found": "There is no such batch.",
  "calibration-not-found": "There is no such calibration.",
  "policy-not-found": "There is no such policy.",
  "key-not-found": "There is no such key.",
  "no-active-calibration": "No calibration is active. Choose a threshold, and activate it.",
  "confirmation-needed": "It holds scores or kept decisions. Reload the page, and confirm that they are to be deleted.",
  "measures-in-use":
    "Stored scores have a measure that is no longer listed. List it again. " +
    "To decide without it, preview a threshold without measures.",
};

// The service puts the name of a parameter or method in backticks, as `name`, `name=value` or `name (remark)`.
const LABELS = new Map([
  ...Object.entries(FILE_OPTIONS).map(([name, label]) => [name, `“${label}”`]),
  ...Object.entries(METHODS).map(([name, [label]]) => [name, label]),
  ["max_fmr", "limit on false matches"],
  ["max_fnmr", "limit on false rejects"],
  ["account_fmr_factor", "allowance for easily imitated users"],
  ["probe_id", "presenter"],
  ["score_range", "range"],
  ["use_best", "number of best matchers"],
  ["risk", "predicted errors"],
]);
// Text in single quotes is the user's own. It is matched only so that it is skipped.
const QUOTED_TEXT_OR_NAME = /(?<!\w)'[^']*'|`([\w-]+)(?:=([^`]*)| [^`]*)?`/g;

export function applyLabels(text) {
  return text.replace(QUOTED_TEXT_OR_NAME, (match, name, value) =>
    name === undefined ? match : [LABELS.get(name) ?? name, value].filter(Boolean).join(" "),
  );
}

export const namesFileOption = (error) =>
  error.message.matchAll(QUOTED_TEXT_OR_NAME).some(([, name]) => name in FILE_OPTIONS);

function describeProblem({ type, field, message }) {
  if (type in PROBLEM_TEXTS) return PROBLEM_TEXTS[type];
  // The detail of an invalid field starts with its path. The body and the target's fields have no label.
  const prefix = `${field}: `;
  const isUnlabelled = (field === "body" || field?.startsWith("target.")) && message.startsWith(prefix);
  return isUnlabelled ? capitalized(applyLabels(message.slice(prefix.length))) : applyLabels(message);
}

export const problem = (error, ...more) =>
  el("p", { class: "problem", role: "alert" }, describeProblem(error), more);
