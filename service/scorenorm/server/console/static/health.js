// Is this matcher, or fusion, healthy? If not, what would mend it?
import { get } from "scorenorm/api.js";
import { account, curves } from "scorenorm/calibration.js";
import { trafficChart } from "scorenorm/charts.js";
import { eventually } from "scorenorm/controls.js";
import { buttonLink, columns, el, figures, hint, link, paragraph, row, section, strong } from "scorenorm/dom.js";
import { applyLabels } from "scorenorm/messages.js";
import { linkTo } from "scorenorm/navigation.js";
import { count, counted } from "scorenorm/numbers.js";
import { VERDICTS, underPolicy } from "scorenorm/words.js";

const MEANINGS = {
  ok: "Nothing shows that the stated error rates have stopped holding.",
  attention: "A stated error rate may no longer hold, or some people can't get in.",
  failing: "People are shut out, or strangers get in. Act now.",
};
// Each is a label, a view and its query. A fusion has the last five in its matchers.
const CALIBRATE = ["Choose a threshold", "threshold"];
const attempts = (decision) => ["See the attempts", "decisions", { decision }];
const REGISTER = ["Register scores", "data"];
const BATCHES = ["See the batches", "data"];
const WEAKEST = ["List the weakest users", "weak", { criterion: "risk" }];
const UNRANKED = ["List these users", "weak", { unranked: true }];
const SETTINGS = ["See the settings", "settings"];
const REMEDIES = {
  no_active_calibration: [CALIBRATE],
  unreadable_calibration: [CALIBRATE],
  scores_removed: [CALIBRATE],
  wrong_direction: [BATCHES],
  false_matches: [CALIBRATE],
  false_rejects: [attempts("reject"), WEAKEST, CALIBRATE],
  out_of_range: [attempts("out_of_range")],
  not_enrolled: [attempts("not_enrolled")],
  scores_too_good: [REGISTER],
  repeated_score: [attempts()],
  broken_profiles: [UNRANKED],
  locked_out_users: [WEAKEST, SETTINGS],
  locked_accounts: [["See the locks", "locks"], SETTINGS],
  wild_scores: [["See the wild scores", "data"]],
  too_little_data: [REGISTER],
};

export const badge = (status) => el("strong", { class: `badge ${status}` }, VERDICTS[status]);

function finding({ kind, system, at }, { cause, status, policy, detail, remedy }) {
  const named = system.matchers?.filter((name) => detail.split(/[.,]? /).includes(name));
  const buttons = ([label, view, query]) =>
    kind === "fusion" && ["data", "weak", "settings"].includes(view)
      ? (named.length ? named : system.matchers).map((name) =>
          buttonLink(linkTo("matcher", name, view, query), `${label}: ${name}`),
        )
      : buttonLink(at(view, query), label);
  return el(
    "li",
    { class: status },
    paragraph(
      strong(status === "ok" ? "Advice" : VERDICTS[status], policy && underPolicy(policy), ": "),
      applyLabels(detail),
    ),
    paragraph(applyLabels(remedy)),
    row(REMEDIES[cause]?.map(buttons)),
  );
}

export async function healthView(place) {
  const { kind, system, path } = place;
  const { status, findings, traffic } = await get(path("/health"));
  const attempted = traffic.reduce((sum, day) => sum + day.attempts, 0);
  const unable = findings.some((each) => each.status === "failing" && each.cause.endsWith("calibration"));
  return [
    section(
      badge(status),
      paragraph(unable ? "No decision can be made." : MEANINGS[status]),
      el(
        "ul",
        { class: "findings" },
        findings.map((each) => finding(place, each)),
      ),
    ),
    section(
      "Attempts by day",
      attempted
        ? [trafficChart(traffic), hint(`${counted(attempted, "attempt")} in the last 30 days. Days are in UTC.`)]
        : hint("There has been no attempt in the last 30 days."),
    ),
    system.active_calibration_id && eventually(() => active(place)),
    kind === "matcher" &&
      system.users > 0 &&
      section(
        "Users and scores",
        eventually(() => coverage(place)),
      ),
  ];
}

async function active(place) {
  const made = await get(place.path(`/calibrations/${place.system.active_calibration_id}`));
  return columns(
    section(
      `Calibration ${made.id} is active`,
      account(place, made),
      paragraph(link(place.at("threshold"), "More about it")),
    ),
    section(
      "Errors at every threshold",
      eventually(() => curves(place, made)),
    ),
  );
}

async function coverage({ system, path, at }) {
  const overview = await get(path("/overview"));
  const flaggedLinks = overview.flagged_users > 0 && [
    ". ",
    link(at("data"), "List the scores"),
    " or ",
    link(at("weak", { unranked: true }), "the broken profiles"),
  ];
  return figures(
    ["Users", count(system.users)],
    ["Genuine scores", count(system.genuine_scores)],
    ["Impostor scores", count(system.impostor_scores)],
    ["No genuine score", count(overview.users_short_of_genuine), "users"],
    ["Under 10 impostor scores", count(overview.users_short_of_impostor), "users"],
    ["Wild scores or broken", count(overview.flagged_users), ["users", flaggedLinks]],
    ...(system.active_calibration_id
      ? [
          ["Held to a stricter threshold", count(overview.guarded_users), "users who are new, or easily imitated"],
          ["No score can pass", count(overview.locked_out_users), "users"],
          ["New scores", count(overview.scores_since_calibration), "since calibrating"],
        ]
      : []),
  );
}
