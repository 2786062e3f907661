// Who is weak, and what would help?
import { download, get } from "scorenorm/api.js";
import { action, form, paged } from "scorenorm/controls.js";
import { columns, el, hint, link, row, section, table } from "scorenorm/dom.js";
import { choice, field } from "scorenorm/fields.js";
import { Done, userLink } from "scorenorm/navigation.js";
import { count, number, percent } from "scorenorm/numbers.js";
import { ADVICE, capitalized } from "scorenorm/words.js";
import { zooSection } from "scorenorm/zoo.js";

const PAGE = 20;
const LOW_RATIO =
  "Lower is weaker. It helps to enrol such users again or, if impostors score well against them, to add another matcher.";
export const CRITERIA = {
  risk: {
    name: "Predicted errors",
    meaning: "How often each user is expected to be rejected, plus how often their impostors get in.",
  },
  "constrained-f-norm-ratio": {
    name: "Constrained F-norm ratio",
    meaning: `How far a user's genuine scores lie from their impostors', in spreads of the impostors' scores. Everyone's genuine scores steady it. ${LOW_RATIO}`,
  },
  "f-norm-ratio": {
    name: "F-norm ratio",
    meaning: `How far a user's genuine scores lie from their impostors', in spreads of both. Everyone's genuine scores steady it. ${LOW_RATIO}`,
  },
  "constrained-f-ratio": {
    name: "Constrained F-ratio",
    meaning: `How far a user's genuine scores lie from their impostors', leaving out how much their own vary. ${LOW_RATIO}`,
  },
  "f-ratio": {
    name: "F-ratio",
    meaning: `How far a user's genuine scores lie from their impostors', in spreads of both. It needs many scores. ${LOW_RATIO}`,
  },
};

// Errors can be predicted only under a calibration that could estimate its own.
export async function criterionOf({ system, query, path }) {
  if (Object.hasOwn(CRITERIA, query.criterion)) return query.criterion;
  const active = system.active_calibration_id && (await get(path(`/calibrations/${system.active_calibration_id}`)));
  return active?.estimates.eer == null ? "constrained-f-norm-ratio" : "risk";
}

function rankingTable(place, { criterion, users }) {
  const [header, cells] =
    criterion === "risk"
      ? [
          ["False matches", "False rejects", "What would help"],
          ({ risk }) => [percent(risk.fmr), percent(risk.fnmr), ADVICE[risk.advice]],
        ]
      : [[CRITERIA[criterion].name], ({ value }) => [number(value)]];
  return table(
    ["Rank", "User", ...header],
    users.map((each) => [count(each.rank), userLink(place, each.user_id, { criterion }), ...cells(each)]),
  );
}

const unrankedTable = (place, { criterion, users }) =>
  table(
    ["User", "Why they are unranked"],
    users.map((each) => [userLink(place, each.user_id, { criterion }), capitalized(each.reason)]),
  );

export async function weakView(place) {
  const { name, system, query, path, at } = place;
  const criterion = await criterionOf(place);
  const filter = { criterion, search: query.search?.trim() };
  const names = Object.fromEntries(Object.entries(CRITERIA).map(([value, own]) => [value, own.name]));
  const fields = [
    choice("Rank by", "criterion", names, criterion),
    field("Id contains", "search", { type: "search", value: filter.search, size: 12 }),
  ];

  function listing(unranked, parameter) {
    const wanted = { ...filter, unranked };
    const exporting = () => download(path("/ranking.csv"), wanted, `${name}-${unranked ? "unranked" : "ranking"}.csv`);
    const page = async (offset) => {
      const found = await get(path("/ranking"), { ...wanted, limit: PAGE, offset });
      const other =
        !unranked &&
        !filter.search &&
        found.unranked > 0 &&
        link(at("weak", { criterion, unranked: true }), `List the ${count(found.unranked)} unranked`);
      const shown = found.users.length
        ? [(unranked ? unrankedTable : rankingTable)(place, found), row(action("Export as CSV", exporting), other)]
        : [hint(`No ${unranked ? "unranked" : "ranked"} user${filter.search ? " matches" : ""}.`), other];
      return { total: found.matching, content: shown };
    };
    return paged(query, PAGE, page, parameter);
  }

  const supposed =
    criterion === "risk" &&
    !system.active_calibration_id &&
    " No calibration is active, so this supposes equal error rates.";
  return columns(
    section(
      query.unranked ? "Unranked users" : "Weakest first",
      form(fields, "Show", (values) => new Done(null, at("weak", values))),
      query.unranked
        ? [listing(true), link(at("weak", filter), "Back to the ranking")]
        : [hint(CRITERIA[criterion].meaning, supposed), listing(false)],
      filter.search && !query.unranked && [el("h3", {}, "Among the unranked"), listing(true, "others")],
    ),
    zooSection(place),
  );
}
