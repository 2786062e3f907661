// What one calibration does, and why its method was chosen.
import { get } from "scorenorm/api.js";
import { detChart, frrChart } from "scorenorm/charts.js";
import { el, hint, notice, paragraph, section, strong, table, warning } from "scorenorm/dom.js";
import { applyLabels } from "scorenorm/messages.js";
import { count, counted, interval, percent, when } from "scorenorm/numbers.js";
import { METHODS, listed, methodOf, targetOf } from "scorenorm/words.js";

// Rates that an admin would not choose lightly.
const HIGH_FMR = 0.05;
const HIGH_FNMR = 0.2;
const COMPARED = { fmr: "False rejects", fnmr: "False matches", "client-centered": "False matches" };
const PERSONAL = "“Personal” is the weight on a user's own genuine scores. The rest goes to everyone's.";
const MODELS = { score: "Modelled from the scores", exponential: "Modelled from the average" };

export function expected({ estimates: { fmr, fnmr } }) {
  if (fmr == null || fnmr == null) return "There are too few scores to say how often it will be wrong.";
  return `Expect it to reject ${percent(fnmr)} of genuine attempts, and to let in ${percent(fmr)} of impostors' attempts.`;
}

function change(own, other) {
  if (own === other) return "the same";
  return other
    ? `${Math.min(Math.round(100 * Math.abs(1 - own / other)), own && own < other ? 99 : Infinity)}% ${own < other ? "fewer" : "more"}`
    : "more";
}

function ratesTable(named) {
  const cell = (rates, name) => [
    percent(rates[name]),
    rates[`${name}_interval`] && el("div", { class: "hint" }, interval(rates[`${name}_interval`])),
  ];
  const cells = ([name, rates]) => [name, ...["fmr", "fnmr", "eer"].map((each) => cell(rates, each))];
  return [
    table(
      ["", "False matches", "False rejects", "Equal error rate"],
      Object.entries(named)
        .filter(([, rates]) => rates)
        .map(cells),
    ),
    hint(
      "Estimated on scores that it hasn't learnt from, with 95% intervals. At the equal error rate, both errors are as common.",
    ),
  ];
}

// `active` is the calibration to compare it with, if any.
export function account({ kind }, made, active) {
  const { fmr, fnmr, eer, raw } = made.estimates;
  const used = made.measures?.used.map(({ matcher, name }) => (matcher ? `${name} of ${matcher}` : name)) ?? [];
  const gain =
    made.method !== "raw" &&
    raw?.eer > 0 &&
    `At the equal error rate, it makes ${change(eer, raw.eer)} errors ${eer === raw.eer ? "as" : "than"} raw scores.`;
  return [
    (fmr > HIGH_FMR || fnmr > HIGH_FNMR ? warning : paragraph)(strong(expected(made))),
    paragraph(`${targetOf(made.target)}. Method: ${methodOf(made)}. Made on ${when(made.created_at)}.`),
    made.gamma != null && hint(PERSONAL),
    ratesTable({
      [`Calibration ${made.id}`]: made.estimates,
      "If a measure is missing": made.measures?.fallback,
      "Active now": active?.estimates,
      "Raw scores, same target": raw,
    }),
    gain && paragraph(gain),
    used.length > 0 &&
      paragraph(
        `It uses the measures ${listed(used)}, without which the equal error rate would be ${percent(made.measures.without.eer)}.`,
      ),
    made.locked_out_users > 0 &&
      !made.lockout &&
      warning(`No score can pass for ${counted(made.locked_out_users, "user")}.`),
    made.notes.map((note) => notice(applyLabels(note))),
    kind === "fusion" && gains(made),
  ];
}

function gains({ fusion, estimates }) {
  const cells = ([name, alone]) => [name, percent(alone.eer), percent(alone.fnmr), change(estimates.fnmr, alone.fnmr)];
  if (!fusion.members)
    return hint("Its gain over each matcher is not known. A new preview will show it, if there are enough scores.");
  const better = Object.keys(fusion.members).filter((name) => fusion.members[name].fnmr < estimates.fnmr);
  return [
    el("h3", {}, "Against each matcher alone"),
    table(
      ["Matcher", "Equal error rate", "False rejects", "The fusion rejects"],
      Object.entries(fusion.members).map(cells),
    ),
    hint("On the same trials, with as many false matches."),
    better.length > 0 &&
      warning(`This fusion does worse than ${listed(better)} alone. Try another rule, or decide without it.`),
  ];
}

function contest(made, comparison, isChosen, prefix = "") {
  const chosen = comparison.find(isChosen);
  const ahead = comparison.every((each) => each.error >= chosen.error);
  const why = ahead
    ? `${methodOf(chosen)} won: no other made fewer errors.`
    : `${methodOf(chosen)} was kept, although another made fewer errors. The note above says why.`;
  const cells = (each) => [
    each === chosen ? strong(methodOf(each)) : methodOf(each),
    each.error === 1 ? "Can't meet the target" : percent(each.error),
  ];
  return [
    paragraph(prefix + why),
    table(
      ["Method", `${COMPARED[made.target.kind] ?? "Errors"} at the target`],
      comparison.toSorted((a, b) => a.error - b.error).map(cells),
    ),
    hint(PERSONAL),
  ];
}

export function whyThisMethod(made) {
  const title = `${METHODS.auto[0]}: what was compared`;
  if (made.comparison)
    return section(
      title,
      contest(made, made.comparison, (each) => each.method === made.method && each.gamma === made.gamma),
    );
  const compared = Object.entries(made.fusion?.members ?? {}).filter(([, member]) => member.comparison);
  const ofMember = ([name, { comparison }]) => {
    const candidates = comparison.filter((each) => each.method === made.fusion.methods[name]);
    const best = candidates.toSorted((a, b) => a.error - b.error)[0];
    return contest(made, comparison, (each) => each === best, `For ${name}, `);
  };
  return compared.length > 0 && section(title, compared.map(ofMember));
}

export function missingScores({ fusion }) {
  const whole = fusion.subsets.at(-1);
  // Whoever brings all of their best matchers is judged as if nothing were missing.
  const spares = (subset) => subset !== whole && fusion.use_best && fusion.use_best <= subset.matchers.length;
  const outcome = (subset) => {
    const others = subset.threshold == null ? "never accepted" : "a threshold of its own";
    if (subset === whole) return "As usual";
    return spares(subset)
      ? `As usual if these are the user's best; otherwise ${others}`
      : others[0].toUpperCase() + others.slice(1);
  };
  const cells = (subset) => [subset.matchers.join(" + "), outcome(subset), percent(subset.fmr), percent(subset.fnmr)];
  return [
    table(["Scores from", "Decided", "False matches", "False rejects"], fusion.subsets.map(cells)),
    fusion.subsets.some(spares) &&
      hint("Where a score is missing, the rates are for users who lack one of their best."),
    hint(
      `${counted(fusion.aligned_trials, "trial")} had a score from every matcher, and ${count(fusion.unaligned_trials)} did not.`,
    ),
  ];
}

export async function curves({ path }, made, active) {
  const [det, other] = await Promise.all(
    [made, active].map((each) => each && get(path(`/calibrations/${each.id}/det`))),
  );
  if (!det.normalized.some(({ fmr, fnmr }) => fmr > 0 && fnmr > 0 && fmr < 1 && fnmr < 1)) {
    return hint("There is no curve to draw: one threshold tells all the registered genuine and impostor scores apart.");
  }
  return [
    detChart(
      {
        [`Calibration ${made.id}`]: det.normalized,
        ...(det.raw.length && { "Raw scores": det.raw }),
        ...(active && { "Active now": other.normalized }),
      },
      { "Its threshold": made.estimates, ...(active && { "Active threshold": active.estimates }) },
    ),
    hint("Lower left is better."),
  ];
}

export async function rejectedUsers({ path }, made) {
  const found = await get(path("/frr-distribution"), { calibration_id: made.id });
  const models = Object.entries(found.models)
    .filter(([, model]) => model)
    .map(([name, model]) => [MODELS[name], model.share]);
  return [
    frrChart(
      found.frr,
      { Observed: found.observed, ...Object.fromEntries(models) },
      made.target.kind === "client-centered" ? made.target : null,
    ),
    hint("The sooner the curve rises, the fewer users are often rejected."),
  ];
}
