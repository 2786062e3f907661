// The one name that each thing has in the console.
import { count, counted, exactPercent } from "scorenorm/numbers.js";

export const METHODS = {
  auto: ["Pick the best", "Tries each method at your target, on scores that it hasn't learnt from."],
  llr: ["Likelihood ratio", "Weighs how much likelier a score is from the user than from an impostor."],
  "f-norm": ["F-norm", "Puts each score on a scale from the user's impostors to their own genuine scores."],
  "z-norm": ["Z-norm", "Goes by how far a score stands out from the user's impostors, for their spread."],
  "z-shift": ["Z-shift", "Goes by how far a score lies from the user's typical impostor."],
  raw: ["Raw scores", "One threshold on the matcher's own scores, tightened only for easily imitated users."],
};
export const VERDICTS = { ok: "Healthy", attention: "Needs attention", failing: "Failing" };
export const LABELS = { genuine: "Genuine", impostor: "Impostor" };
export const ADVICE = {
  none: "Doesn't stand out",
  enrol_again: "Enrol again",
  more_impostor_scores: "More impostor scores",
  another_matcher: "Add another matcher",
};
export const DECISIONS = {
  accept: "Accepted",
  reject: "Rejected",
  step_up: "Needs another check",
  not_enrolled: "Not enrolled",
  out_of_range: "Out of range",
  broken_profile: "Broken profile",
  locked: "Locked",
};
export const REASONS = {
  no_scores: "this user has no scores",
  too_few_scores: "this user has fewer scores than the matcher asks for",
  too_good: "the score is far better than any registered, as an error code would be",
  outside_score_range: "the score is outside the matcher's range",
  between_thresholds: "only the laxer policy accepts it",
  locked_by_admin: "an admin has locked this account",
  too_many_failures: "too many attempts in a row have failed",
  wild_scores: "this user's wild scores leave nothing safe to decide by",
  dead_template: "this user's template gives every impostor the same score",
};
// A file's options, by their names in the API.
export const FILE_OPTIONS = {
  format: "Format",
  fields: "Fields",
  trials_bytes: "Trials file",
  user_column: "User column",
  label_column: "Label column",
  score_column: "Score column",
  probe_column: "Presenter column",
  session_column: "Session column",
  trial_column: "Trial column",
  id_pattern: "Id pattern",
  session_pattern: "Session pattern",
  decimal: "Decimal mark",
  charset: "Encoding",
};

export const sideOf = (direction) => (direction === "lower" ? "below" : "above");
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
export const listed = (names) => new Intl.ListFormat("en-GB").format(names);
export const underPolicy = (policy) => (policy === "default" ? "" : ` under the policy ${policy}`);

export function methodOf({ method, gamma }) {
  const name = METHODS[method]?.[0] ?? "One for each matcher";
  return gamma == null ? name : `${name}, ${exactPercent(gamma)} personal`;
}

export function targetOf(target) {
  const share = (name) => exactPercent(target[name]);
  return {
    fmr: () => `False matches at most ${share("fmr")}`,
    fnmr: () => `False rejects at most ${share("fnmr")}`,
    eer: () => "Equal error rates",
    weighted: () => `Fewest errors, with ${share("alpha")} of the weight on false matches`,
    fixed: () => `A fixed threshold of ${target.threshold}`,
    "client-centered": () => `${share("share")} of users rejected at most ${share("max_frr")} of the time`,
  }[target.kind]();
}

export function contents(read) {
  const users = read.users ? `, of ${counted(read.users, "user")}` : "";
  return `${count(read.genuine_scores)} genuine and ${count(read.impostor_scores)} impostor scores${users}.`;
}

export function skipped(counts) {
  return Object.entries(counts)
    .map(([why, rows]) => `Skipped ${counted(rows, "row")}: ${why.replaceAll("_", " ")}.`)
    .join(" ");
}
