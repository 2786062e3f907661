// Why is this person rejected, and what can be done about it?
import { absent, call, get, pathOf } from "scorenorm/api.js";
import { trySection } from "scorenorm/attempts.js";
import { scoresChart } from "scorenorm/charts.js";
import { action, confirmed, eventually, form } from "scorenorm/controls.js";
import { decisionsList } from "scorenorm/decisions.js";
import { buttonLink, columns, el, figures, hint, link, paragraph, row, section, table } from "scorenorm/dom.js";
import { checkbox, field } from "scorenorm/fields.js";
import { lock, unlockButton } from "scorenorm/locks.js";
import { Done, linkTo } from "scorenorm/navigation.js";
import { NONE, count, inOwnUnits, number, percent, threshold, when } from "scorenorm/numbers.js";
import { CRITERIA, criterionOf } from "scorenorm/weak.js";
import { wildScores } from "scorenorm/wild.js";
import { LABELS, REASONS, listed, sideOf } from "scorenorm/words.js";

const RECENT = 5;
const HELP = {
  none: "",
  enrol_again: " Enrolling again should help.",
  more_impostor_scores: " More impostor scores for them should help.",
  another_matcher: " A second matcher should help.",
};

const ofUser = (id) => `/users/${encodeURIComponent(id)}`;

export function userView(place) {
  const { id } = place.query;
  const picker = form(
    field("User id", "id", { required: true, value: id }),
    "Look up",
    (values) => new Done(null, place.at("user", values)),
  );
  // A browser would resolve these two in the path, and ask for something else.
  const usable = id && ![".", ".."].includes(id);
  return [
    picker,
    usable ? eventually(() => details(place, id)) : hint("Enter an id, as it was registered. Capitals matter."),
  ];
}

async function details(place, id) {
  const { kind, path } = place;
  const [{ locks }, { policies }] = await Promise.all([get(path("/locks"), { user_id: id }), get(path("/policies"))]);
  const { sentence, enrolled, standing, members, more } = await (kind === "matcher" ? inMatcher : inFusion)(
    place,
    id,
    policies,
  );
  const until = (each) => (each.until ? `until ${when(each.until)}` : "until it is lifted");
  const locked = locks.map(
    (each) =>
      `${id} can't get in, because ${REASONS[each.reason]}. The lock holds ${until(each)}.${each.note ? ` The note says: ${each.note}` : ""}`,
  );
  return [
    section(
      id,
      el("p", { class: "verdict" }, locked[0] ?? sentence),
      locked.length > 0 && paragraph("Apart from the lock: ", sentence),
      standing,
      row(
        locks.map((each) => unlockButton(place, each)),
        !locks.some((each) => each.reason === "locked_by_admin") && action("Lock", () => lock(place, id)),
        kind === "matcher" && buttonLink(place.at("data", { user: id }), enrolled ? "Enrol again" : "Enrol"),
        action("Erase", () => erase(place, id)),
      ),
    ),
    section("Their recent decisions", decisionsList(place, { user_id: id }, RECENT)),
    more,
    policies.length > 0 && trySection(place, members, policies),
  ];
}

async function erase(place, id) {
  const isMatcher = place.kind === "matcher";
  const question = `Erase ${id}${isMatcher ? "" : " from every matcher"}? Their scores, kept decisions and locks will be deleted. This can't be undone.`;
  const answer = await confirmed(
    place,
    question,
    "Erase",
    isMatcher ? [checkbox("From every other matcher too", "everywhere")] : [],
  );
  if (!answer) return null;
  const everywhere = !isMatcher || answer.everywhere;
  const erased = await call("DELETE", everywhere ? ofUser(id).slice(1) : place.path(ofUser(id)));
  const from = erased?.matchers ?? [place.name];
  return new Done(
    from.length ? `${id} has been erased from ${listed(from)}.` : `No matcher knew ${id}.`,
    place.at("user"),
  );
}

function often(rate) {
  return rate < 0.001
    ? "under once in 1,000"
    : rate < 0.5
      ? `about 1 in ${count(Number((1 / rate).toPrecision(rate < 0.1 ? 2 : 1)))}`
      : "most";
}

function sentenceOn(matcher, user) {
  const { user_id: id, risk } = user;
  if (!matcher.active_calibration_id)
    return `${id} is enrolled, but has no threshold, as there is no default calibration.`;
  if (user.genuine.count < matcher.min_genuine || user.impostor.count < matcher.min_impostor) {
    return `${id} can't get in yet: they need at least ${matcher.min_genuine} genuine and ${matcher.min_impostor} impostor scores.`;
  }
  if (user.raw_threshold == null)
    return `${id} can't get in, because their enrolment is faulty. They have to enrol again.`;
  if (user.locked_out)
    return `${id} can't get in: no score is good enough to tell them from impostors. ${matcher.score_range ? "Unless the matcher's range is too narrow, they" : "They"} have to enrol again, or use another matcher.`;
  const needs = `${id} gets in with a score ${sideOf(matcher.direction)} ${threshold(user.raw_threshold, matcher.direction)}.`;
  if (!risk) return needs;
  const trouble = {
    none: "That is nothing unusual here.",
    false_rejects: "That is more often than most users.",
    false_matches: "But they are easier to imitate than most users.",
    both: "That is more often than most users, and they are easier to imitate too.",
  }[risk.trouble];
  return `${needs} We expect ${often(risk.fnmr)} of their attempts to be rejected. ${trouble}${HELP[risk.advice]}`;
}

async function inMatcher(place, id) {
  const { system, query, path } = place;
  const criterion = await criterionOf(place);
  const user = await get(path(ofUser(id)), { criterion }).catch(absent);
  if (!user) {
    const judged = system.unknown_users === "population" ? "are judged like a typical user" : "can't get in";
    const similar = hint(
      "They may be known only as an impostor, or under another spelling. ",
      link(place.at("weak", { search: id }), "Search for similar ids"),
    );
    return {
      sentence: `${id} is not enrolled in ${system.name}, so they ${judged}.`,
      standing: similar,
      members: [system],
    };
  }
  const ranking = link(place.at("weak", { criterion: query.criterion }), CRITERIA[criterion].name.toLowerCase());
  const standing = figures(
    [
      "Rank",
      count(user.rank),
      user.rank
        ? [`of ${count(user.ranked_users)} by `, ranking, "; 1 is the weakest"]
        : `Unranked: ${user.unranked_reason}`,
    ],
    user.raw_threshold != null && [
      `Accepted ${sideOf(system.direction)}`,
      threshold(user.raw_threshold, system.direction),
      user.guarded && "stricter than usual, as they are new or easily imitated",
    ],
    user.risk && ["False rejects", percent(user.risk.fnmr), "predicted"],
    user.risk && ["False matches", percent(user.risk.fmr), "predicted"],
  );
  const histogram = async () =>
    scoresChart(await get(path("/histogram"), { user_id: id }), system.direction, user.raw_threshold);
  const more = [
    user.flag && section("Their wild scores", paragraph(`This user ${user.flag}.`), wildScores(place, id)),
    columns(
      section("Their scores and everyone's", eventually(histogram)),
      section("Their scores in numbers", statistics(system, user)),
    ),
  ];
  return { sentence: sentenceOn(system, user), enrolled: true, standing, members: [system], more };
}

function statistics(matcher, user) {
  const own = (value) => number(inOwnUnits(matcher, value));
  const cells = ([label, name]) => {
    const { count: scores, mean, std } = user[label];
    return [
      name,
      count(scores),
      mean == null ? NONE : own(mean),
      std == null ? NONE : `${own(mean - std)} to ${own(mean + std)}`,
    ];
  };
  return table(["", "Scores", "Typical", "Usual range"], Object.entries(LABELS).map(cells));
}

async function inFusion({ system, path }, id, policies) {
  const [members, best] = await Promise.all([
    Promise.all(system.matchers.map((name) => get(pathOf("matcher", name)))),
    policies.length ? get(path(ofUser(id))).catch(absent) : null,
  ]);
  const sentence = best
    ? `${id} is best recognized by ${best.matchers.join(", then ")}.`
    : `${id} can't get in by this fusion, because ${policies.length ? "none of its matchers has usable scores of theirs" : "no calibration is active"}.`;
  const standing = row(
    system.matchers.map((name) => link(linkTo("matcher", name, "user", { id }), `See them in ${name}`)),
  );
  return { sentence, standing, members };
}
