// A form's inputs. Each has `read`, which gives its value as the API takes it.
import { el } from "scorenorm/dom.js";
import { asPercent, asRate, parsed } from "scorenorm/numbers.js";

function labelled(label, control, read) {
  control.read = read;
  return el("label", {}, el("span", {}, label), control);
}

export function valuesOf(form) {
  const controls = [...form.elements].filter((control) => control.read && !control.disabled);
  return Object.fromEntries(controls.map((control) => [control.name, control.read()]));
}

export function field(label, name, attributes = {}) {
  const input = el("input", { name, autocomplete: "off", spellcheck: "false", autocapitalize: "off", ...attributes });
  return labelled(label, input, () => input.value.trim());
}

export const nameField = (label, name, attributes) =>
  field(label, name, {
    required: true,
    maxlength: 64,
    pattern: "\\s*[A-Za-z0-9][A-Za-z0-9_.\\-]*\\s*",
    title: "Letters, digits, _ . and -",
    ...attributes,
  });

export function checkbox(label, name, checked = false) {
  const input = el("input", { name, type: "checkbox", checked });
  return labelled(label, input, () => input.checked);
}

export function choice(label, name, options, chosen) {
  const option = ([value, text]) => el("option", { value, selected: value === chosen }, text);
  const select = el("select", { name }, Object.entries(options).map(option));
  return labelled(label, select, () => select.value);
}

export function fileField(label, name, required = false) {
  const input = el("input", { name, type: "file", required });
  const zone = labelled(label, input, () => input.files[0]);
  zone.className = "drop";
  zone.addEventListener("dragover", (event) => event.preventDefault());
  zone.addEventListener("drop", (event) => {
    event.preventDefault();
    input.files = event.dataTransfer.files;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  });
  return zone;
}

// Not type="number": typed into one, 0,5 becomes 5 in some browsers. Empty is null.
export function numberField(
  label,
  name,
  { min = -Infinity, max = Infinity, whole, convert = (value) => value, ...attributes } = {},
) {
  // A phone's decimal keypad may have no minus.
  const input = el("input", {
    name,
    class: "number",
    autocomplete: "off",
    inputmode: min >= 0 && "decimal",
    ...attributes,
  });
  const read = () => {
    if (!input.value.trim() && !input.required) return null;
    const value = parsed(input.value);
    if (whole && !Number.isInteger(value)) throw new Error("Type a whole number.");
    if (!Number.isFinite(value)) throw new Error("This number is too large.");
    if (value < min || value > max) throw new Error(value < min ? `Type at least ${min}.` : `Type at most ${max}.`);
    return convert(value);
  };
  input.addEventListener("input", () => {
    try {
      read();
      input.setCustomValidity("");
    } catch (error) {
      input.setCustomValidity(error.message);
    }
  });
  return labelled(label, input, read);
}

export const percentField = (label, name, rate, max = 99.9999) =>
  numberField(`${label} (%)`, name, { value: asPercent(rate), min: 0.00001, max, required: true, convert: asRate });
