// The matchers and fusions, and how to make one.
import { call, get, pathOf } from "scorenorm/api.js";
import { eventually, form } from "scorenorm/controls.js";
import { hint, link, notice, section, table } from "scorenorm/dom.js";
import { checkbox, nameField } from "scorenorm/fields.js";
import { badge } from "scorenorm/health.js";
import { Done, linkTo } from "scorenorm/navigation.js";
import { count } from "scorenorm/numbers.js";
import { ruleFields, scaleFields } from "scorenorm/settings.js";
import { listed } from "scorenorm/words.js";

const named = (kind, { name }) => [
  link(linkTo(kind, name, "health"), name),
  eventually(async () => badge((await get(pathOf(kind, name, "/health"))).status)),
];

async function create(kind, name, body, view) {
  await call("PUT", pathOf(kind, name), { body, query: { only_new: true } });
  return new Done(`The ${kind} ${name} has been created.`, linkTo(kind, name, view));
}

export async function homeView() {
  const [{ matchers }, { fusions }] = await Promise.all([get("matchers"), get("fusions")]);
  const rows = matchers.map((each) => [
    ...named("matcher", each),
    ...[each.users, each.genuine_scores, each.impostor_scores].map(count),
  ]);
  const submit = ({ name, ...body }) => create("matcher", name, body, "data");
  return [
    matchers.length
      ? section("All matchers", table(["Matcher", "Health", "Users", "Genuine scores", "Impostor scores"], rows))
      : notice("Nothing is here yet. Start by creating a matcher: one comparison algorithm, at one version."),
    section("New matcher", form([nameField("Matcher name", "name"), scaleFields({})], "Create matcher", submit)),
    matchers.length > 1 &&
      fusionSection(
        matchers.map(({ name }) => name),
        fusions,
      ),
  ];
}

function fusionSection(matchers, fusions) {
  const rows = fusions.map((each) => [...named("fusion", each), listed(each.matchers)]);
  const fields = [
    nameField("Fusion name", "name"),
    matchers.map((name) => checkbox(name, `member ${name}`)),
    ruleFields({}),
  ];
  const submit = ({ name, rule, use_best, ...ticked }) => {
    const members = matchers.filter((each) => ticked[`member ${each}`]);
    if (members.length < 2) throw new Error("Tick at least two matchers.");
    return create("fusion", name, { matchers: members, rule, use_best }, "threshold");
  };
  return section(
    "Fusions",
    rows.length
      ? table(["Fusion", "Health", "Matchers"], rows)
      : hint("A fusion makes one decision from several matchers."),
    form(fields, "Create fusion", submit),
  );
}
