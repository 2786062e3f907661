// An attempt's outcome in a sentence, and trying one out.
import { call } from "scorenorm/api.js";
import { form } from "scorenorm/controls.js";
import { hint, notice, section, strong, table } from "scorenorm/dom.js";
import { choice, numberField } from "scorenorm/fields.js";
import { number, threshold } from "scorenorm/numbers.js";
import { DECISIONS, REASONS, capitalized, sideOf } from "scorenorm/words.js";

// `decision` has the attempt's fields too.
export function explanation({ system }, decision) {
  const { score, scores, raw_threshold, normalized_score, reason } = decision;
  const sent =
    scores &&
    Object.entries(scores)
      .filter(([, own]) => own != null)
      .map(([name, own]) => `${name} ${own}`)
      .join(", ");
  if (reason) return `${capitalized(REASONS[reason])}. The score${scores ? "s were" : " was"} ${sent ?? score}.`;
  if (decision.threshold == null) return `With only ${sent}, nobody is accepted.`;
  const accepted = decision.decision === "accept";
  const unmeasured = decision.measures_used === false ? " A measure was missing or unusual, so none was used." : "";
  if (scores) {
    const needed = threshold(decision.threshold, "higher", normalized_score);
    const shown =
      Number(number(normalized_score)) > Number(needed) === accepted ? number(normalized_score) : normalized_score;
    return `The scores ${sent} together count as ${shown}, which ${accepted ? "is" : "must be"} above ${needed}.${unmeasured}`;
  }
  const limit = `${sideOf(system.direction)} ${threshold(raw_threshold, system.direction, score)}`;
  return `${score} is ${accepted ? `accepted, as it is ${limit}` : `rejected; it must be ${limit}`}.${unmeasured}`;
}

// `members` are the matchers whose scores make up an attempt.
export function trySection(place, members, policies) {
  const { kind, query, path } = place;
  const isFusion = kind === "fusion";
  const fields = members.map(({ name, measures }) => [
    numberField(isFusion ? name : "Score", `score ${name}`, { required: !isFusion }),
    measures.map((measure) =>
      numberField(`${isFusion ? `${name} ` : ""}${measure} (optional)`, `measure ${name} ${measure}`),
    ),
  ]);
  const names = Object.fromEntries(policies.map(({ name }) => [name, name]));
  const submit = async (values) => {
    const ofMembers = (pick) => Object.fromEntries(members.map((member) => [member.name, pick(member)]));
    const scores = ofMembers(({ name }) => values[`score ${name}`]);
    const measures = ofMembers(({ name, measures: own }) =>
      Object.fromEntries(own.map((each) => [each, values[`measure ${name} ${each}`]])),
    );
    if (Object.values(scores).every((score) => score == null)) throw new Error("Type at least one score.");
    const attempt = isFusion ? { scores, measures } : { score: scores[place.name], measures: measures[place.name] };
    const decision = await call("POST", path("/what-if"), {
      body: { user_id: query.id, policy: values.policy ?? policies[0].name, ...attempt },
    });
    const parts = Object.entries(decision.matchers ?? {}).map(([name, part]) => [
      name,
      part.used ? number(part.weight) : "Not used",
    ]);
    return [
      notice(strong(DECISIONS[decision.decision]), ". ", explanation(place, { ...attempt, ...decision })),
      decision.threshold != null && isFusion && table(["Matcher", "Weight"], parts),
    ];
  };
  return section(
    isFusion ? "Try scores" : "Try a score",
    form([fields, policies.length > 1 && choice("Policy", "policy", names, "default")], "Try", submit),
    hint("This is neither kept nor counted as an attempt.", isFusion && " Leave a score empty if its sensor failed."),
  );
}
