// Which calibration decides? Activating, rolling back, and trying one on the kept decisions first.
import { call, get } from "scorenorm/api.js";
import { expected } from "scorenorm/calibration.js";
import { action, confirmed, form, paged } from "scorenorm/controls.js";
import { hint, link, paragraph, row, section, strong, table, warning } from "scorenorm/dom.js";
import { choice, nameField } from "scorenorm/fields.js";
import { Done } from "scorenorm/navigation.js";
import { count, counted, exactPercent, percent, when } from "scorenorm/numbers.js";
import { listed, methodOf, targetOf, underPolicy } from "scorenorm/words.js";

const PAGE = 10;
const DAY = 86_400_000;
const SPANS = { 7: "The last 7 days", 30: "The last 30 days", "": "All that are kept" };

const calibrationLink = ({ at }, id) => link(at("threshold", { calibration: id }), `Calibration ${id}`);

function obstacle(made) {
  if (made.estimates.fmr > made.max_fmr) return `it lets in more than ${exactPercent(made.max_fmr)} of impostors`;
  return made.lockout && "it shuts too many people out";
}

// Without a `policy`, the admin is asked for one.
async function activate(place, made, policy) {
  const question = `Decide ${policy ? `every attempt${underPolicy(policy)}` : "the attempts that name this policy"} by calibration ${made.id} from now on? ${expected(made)}`;
  const answer = await confirmed(place, question, "Activate", policy ? [] : [nameField("Policy", "policy")]);
  if (!answer) return null;
  const query = { policy, ...answer };
  await call("POST", place.path(`/calibrations/${made.id}/activate`), { query });
  return new Done(
    `Calibration ${made.id} now decides${underPolicy(query.policy)}.`,
    place.at("threshold", { calibration: made.id }),
  );
}

export function activation(place, made) {
  if (obstacle(made))
    return warning(`It can't be activated: ${obstacle(made)}. Choose another target, or raise the limit above.`);
  return row(
    !made.policies.includes("default") &&
      action("Activate this calibration", () => activate(place, made, "default"), { class: "main" }),
    action("Activate for another policy", () => activate(place, made)),
  );
}

async function remove(place, policy) {
  const affected = policy === "default" ? "name no policy" : "name it";
  if (
    !(await confirmed(
      place,
      `Delete the policy ${policy}? Attempts that ${affected} will get an error, and nobody will get in by it.`,
      "Delete",
    ))
  )
    return null;
  await call("DELETE", place.path(`/policies/${policy}`));
  return new Done(`The policy ${policy} has been deleted.`);
}

export function policiesTable(place, policies) {
  const cells = (policy) => [
    policy.name,
    calibrationLink(place, policy.calibration_id),
    when(policy.activated_at),
    action("Delete", () => remove(place, policy.name)),
  ];
  return [
    table(["Policy", "Decides by", "Since", ""], policies.map(cells)),
    hint(
      "A front-end can name a policy, such as a stricter one for payments. Attempts that name none get the default.",
    ),
  ];
}

function standing(place, made, policies) {
  if (made.active)
    return [strong(made.policies.join() === "default" ? "Active" : `Active for ${listed(made.policies)}`), null];
  const isMade = (activation) => activation.calibration_id === made.id;
  const had = policies.filter((each) => each.history.some(isMade));
  const policy = had.find((each) => each.name === "default") ?? had[0];
  if (!policy)
    return obstacle(made)
      ? ["Can't be activated", null]
      : ["Not active", action("Activate", () => activate(place, made, "default"))];
  const until = (policy.history[policy.history.findIndex(isMade) - 1] ?? policy).activated_at;
  return [
    `Was active${underPolicy(policy.name)} until ${when(until)}`,
    action("Roll back", () => activate(place, made, policy.name)),
  ];
}

export function historyList(place, policies) {
  const cells = (made) => [
    [calibrationLink(place, made.id), hint(when(made.created_at))],
    targetOf(made.target),
    methodOf(made),
    percent(made.estimates.fmr),
    percent(made.estimates.fnmr),
    ...standing(place, made, policies),
  ];
  return paged(place.query, PAGE, async (offset) => {
    const { total, calibrations } = await get(place.path("/calibrations"), { limit: PAGE, offset });
    const header = ["Calibration", "Target", "Method", "False matches", "False rejects", "State", ""];
    return {
      total,
      content: total
        ? table(header, calibrations.map(cells))
        : hint("There is no calibration yet. Preview a target above."),
    };
  });
}

function changes(found) {
  if (!found.decisions) return hint("No decision was kept in that time.");
  const cells = ([name, own]) => [name, ...[own.decisions, own.newly_accepted, own.newly_rejected].map(count)];
  const sorts = { All: found, "Known to be genuine": found.genuine, "Known to be impostors": found.impostor };
  return [
    paragraph(
      strong(
        `Of ${counted(found.decisions, "attempt")}, it would have accepted ${count(found.would_accept)}, where ${count(found.accepted)} were.`,
      ),
    ),
    table(
      ["", "Attempts", "Now accepted", "Now rejected"],
      Object.entries(sorts)
        .filter(([, own]) => own.decisions)
        .map(cells),
    ),
  ];
}

export async function replay({ path }, made, policies) {
  if (!(await get(path("/decisions"), { limit: 1 })).decisions.length) return null;
  const names = Object.fromEntries(policies.map(({ name }) => [name, name]));
  const fields = [
    choice("Decisions", "days", SPANS),
    policies.length > 0 && choice("Of the policy", "policy", names, "default"),
  ];
  const submit = async ({ days, policy }) => {
    const since = days && new Date(Date.now() - days * DAY).toISOString();
    return changes(await get(path(`/calibrations/${made.id}/replay`), { since, policy }));
  };
  return section("What would it have changed?", form(fields, "Replay", submit));
}
