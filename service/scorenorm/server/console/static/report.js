// The page that `scorenorm evaluate --report` writes.
import { detChart, epcChart, frrChart } from "scorenorm/charts.js";
import { columns, el, fill, hint, notice, section, table, warning } from "scorenorm/dom.js";
import { count, interval, number, percent, when } from "scorenorm/numbers.js";
import { ADVICE, contents, skipped, targetOf } from "scorenorm/words.js";

const JUDGED_ON = {
  other_scores: "Learnt from the first file, and judged by the second.",
  held_out: "These are held-out estimates from one file: each score is judged without its own session or impostor.",
  same_scores: "Thresholds were set on the same scores that they are judged by.",
};
const SHOWN_FMRS = ["0.01", "0.001", "0.0001"];

const { made, systems, pooled } = JSON.parse(document.getElementById("comparison").textContent);
const ranged = (rate, range) => (range ? `${percent(rate)} (${interval(range)})` : percent(rate));
const rates = (found) => [ranged(found.fmr, found.fmr_interval), ranged(found.fnmr, found.fnmr_interval)];

function verdict({ recommended, methods }) {
  const raw = percent(methods.raw.evaluation.eer);
  if (methods.raw.evaluation.eer == null) return null;
  if (!recommended) return notice(`Raw scores have an equal error rate of ${raw}.`);
  const own = percent(methods.auto.evaluation.eer);
  return notice(
    `From the development scores alone, auto picks ${recommended}. Its equal error rate is ${own}, against ${raw} for raw scores.`,
  );
}

function overAllThresholds(judged, side) {
  const raw = judged[0][1];
  const fmrs = SHOWN_FMRS.filter((fmr) => fmr in raw.fnmr_at_fmr);
  const thresholds = [raw.eer_threshold, ...fmrs.map((fmr) => raw.threshold_at_fmr[fmr])];
  return section(
    "Methods",
    table(
      [
        "Method",
        "Equal error rate",
        ...fmrs.map((fmr) => `False rejects at ${percent(Number(fmr))} false matches`),
        "AUC",
        "minDCF",
        "Cllr",
        "minCllr",
      ],
      judged.map(([name, found]) => [
        name,
        ranged(found.eer, found.eer_interval),
        ...fmrs.map((fmr) => ranged(found.fnmr_at_fmr[fmr], found.fnmr_at_fmr_interval[fmr])),
        ...[found.auc, found.min_dcf, found.cllr, found.min_cllr].map(number),
      ]),
    ),
    hint(
      `Intervals are at 95%. For those rates in turn, raw scores are accepted ${side} ${thresholds.map((each) => Number(each.toPrecision(6))).join(", ")}.`,
    ),
  );
}

function byGroup(by, [name, { groups }]) {
  const differences = (found) =>
    [
      found.fmr_differs && `${found.fmr_differs} false matches`,
      found.fnmr_differs && `${found.fnmr_differs} false rejects`,
    ]
      .filter(Boolean)
      .join(", ");
  return section(
    `By ${by}, for ${name}`,
    table(
      ["Group", "Trials", "False matches", "False rejects", "Beyond its noise"],
      Object.entries(groups).map(([group, found]) => [
        group || "(none)",
        count(found.genuine_trials + found.impostor_trials),
        ...rates(found),
        differences(found),
      ]),
    ),
  );
}

function weakestUsers(weakest) {
  return section(
    "The weakest users",
    table(
      ["User", "False matches", "False rejects", "What would help"],
      weakest.map(({ user_id, risk }) => [user_id, percent(risk.fmr), percent(risk.fnmr), ADVICE[risk.advice]]),
    ),
    hint("Predicted from the development scores, at F-norm's equal-error threshold."),
  );
}

function system(summary) {
  const judged = Object.entries(summary.methods).map(([name, { evaluation }]) => [name, evaluation]);
  const raw = summary.methods.raw.evaluation;
  const curves = (pick) =>
    Object.fromEntries(judged.filter(([name]) => name !== "auto").map(([name, found]) => [name, pick(found)]));
  return [
    section(
      summary.files.map((file) => file.name).join(" and "),
      summary.files.map((file) => el("p", {}, `${file.name}: ${contents(file)} ${skipped(file.skipped)}`)),
      el("p", {}, `Genuine scores are ${summary.direction}. ${JUDGED_ON[summary.judged_on]}`),
      summary.warnings.map((each) => warning(each)),
      verdict(summary),
    ),
    raw.eer != null && overAllThresholds(judged, summary.direction === "higher" ? "above" : "below"),
    section(
      "At the target",
      table(
        ["Method", "False matches", "False rejects"],
        judged.map(([name, found]) => [name, ...rates(found)]),
      ),
      hint(`Thresholds were set on ${summary.files[0].name}. Their target: ${targetOf(summary.target)}.`),
    ),
    summary.by && [...new Set([judged[0], judged.at(-1)])].map((method) => byGroup(summary.by, method)),
    columns(
      raw.det.length > 0 && section("Detection error trade-off (DET)", detChart(curves((found) => found.det))),
      raw.epc.length > 0 && section("Expected performance (EPC)", epcChart(curves((found) => found.epc))),
      raw.frr_distribution?.users > 1 &&
        section(
          "Users' false reject rates",
          frrChart(
            raw.frr_distribution.frr,
            curves((found) => found.frr_distribution.observed),
          ),
        ),
      summary.weakest.length > 0 && weakestUsers(summary.weakest),
    ),
  ];
}

function allPooled() {
  const named = (own) => (own.exclude_weakest ? `Without the weakest ${count(own.exclude_weakest)}` : "All users");
  const methods = Object.entries(pooled).filter(([name]) => name !== "auto");
  // The paper's figure 6 shows F-norm.
  const [shown, excluding] = methods.find(([name]) => name === "f-norm") ?? methods.at(-1);
  const byMethod = (curve) => Object.fromEntries(methods.map(([name, [everyone]]) => [name, everyone[curve]]));
  const byExclusion = (curve) => Object.fromEntries(excluding.map((own) => [named(own), own[curve]]));
  return [
    section(
      "Equal error rates, pooled",
      table(
        ["Method", ...excluding.map(named)],
        Object.entries(pooled).map(([name, own]) => [name, ...own.map((each) => percent(each.eer))]),
      ),
      hint(
        "Each pair of files has thresholds of its own, and their errors are summed. The weakest users are found on the development scores.",
      ),
    ),
    columns(
      section("Composite DET", detChart(byMethod("det"))),
      section("Pooled EPC", epcChart(byMethod("epc"))),
      excluding.length > 1 && section(`Composite DET of ${shown}, without the weakest`, detChart(byExclusion("det"))),
      excluding.length > 1 && section(`Pooled EPC of ${shown}, without the weakest`, epcChart(byExclusion("epc"))),
    ),
  ];
}

fill(
  document.querySelector("main"),
  el("h1", {}, "Does normalizing help?"),
  hint(`Made on ${when(made)}.`),
  pooled && allPooled(),
  systems.map(system),
);
