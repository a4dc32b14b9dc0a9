// A schema as labelled fields, groups and lists.
//
// Each has an `element`; `read()`, which is undefined for what is to be left out; `child(key)`; and
// `blame(text)`, which shows an error. Beyond what the browser checks by itself, the agent validates.

import { controlFor, jsonControl } from "./controls.js";
import { button, cross, el } from "./dom.js";
import { isObject } from "./json.js";
import { simplify } from "./schema.js";

// What is nested deeper is edited as JSON. A schema may require itself.
const MAX_DEPTH = 6;
const MAX_FIRST_ITEMS = 3;
let count = 0;

/** The field for a whole schema. */
export const fieldsFor = (root, value) =>
  field(root, { root, label: "Value", required: true, depth: 0 }, value);

export const jsonField = (value) => single(jsonControl(value), {}, { label: "JSON", needed: true });

function field(given, place, value) {
  const schema = simplify(given, place.root);
  place = { ...place, needed: place.required && !schema.nullable };
  if (value === undefined) value = schema.default;
  const made = shapeOf(schema, value, place.depth)(schema, place, value);
  // Empty means null where leaving it out would be an error, or would bring the default back.
  const saysNull = schema.nullable && (place.required || (schema.default ?? null) !== null);
  return saysNull ? { ...made, read: () => made.read() ?? null } : made;
}

function shapeOf({ type, choices, properties, items, prefixItems }, value, depth) {
  const nests = depth < MAX_DEPTH && !choices;
  if (nests && type === "object" && properties && isObject(value ?? {})) return group;
  const isList = type === "array" && isObject(items) && !prefixItems;
  if (nests && isList && Array.isArray(value ?? [])) return list;
  return (schema, place) => single(controlFor(schema, value, place.needed), schema, place);
}

/** A field's description, and the place for its errors, which last until it is changed. */
function remarks(described, { description }) {
  const error = el("p.error");
  const element = el("div.remarks", description && el("p.hint", description), error);
  element.id = `remarks-${++count}`;
  described.setAttribute("aria-describedby", element.id);
  described.addEventListener("input", () => {
    error.replaceChildren();
    described.ariaInvalid = null;
  });
  const blame = (text) => {
    error.append(error.textContent && " ", text);
    described.ariaInvalid = "true";
  };
  return { element, blame };
}

const caption = (tag, { label, needed }) => el(tag, label, !needed && el("span.hint", " optional"));

function single({ input, read }, schema, place) {
  const { element, blame } = remarks(input, schema);
  input.id = `field-${++count}`;
  input.required = place.needed && input.type !== "checkbox";
  const label = caption("label", input.type === "checkbox" ? { ...place, needed: true } : place);
  label.htmlFor = input.id;
  return { element: el("div.field", label, input, element), read, blame, child: () => undefined };
}

function fieldset(schema, place, ...content) {
  const set = el("fieldset", place.depth > 0 && caption("legend", place));
  const { element, blame } = remarks(set, schema);
  set.append(element, ...content);
  return { element: set, blame };
}

/** An optional group is drawn only once it is asked for, which lets a schema contain itself. */
function group(schema, place, value) {
  const body = el("div.fields");
  let members = null;
  const draw = () => {
    const inputs = Object.entries(schema.properties).filter(([, each]) => !each.readOnly);
    const member = ([key, each]) => {
      const required = Boolean(schema.required?.includes(key));
      const inner = {
        root: place.root,
        label: each.title ?? key,
        required,
        depth: place.depth + 1,
      };
      return [key, field(each, inner, value && Object.hasOwn(value, key) ? value[key] : undefined)];
    };
    members = new Map(inputs.map(member));
    body.replaceChildren(...[...members.values()].map(({ element }) => element));
  };
  const erase = () => {
    members = null;
    body.replaceChildren();
  };
  const toggle = button("button.quiet", () => {
    (members ? erase : draw)();
    name();
  });
  const name = () => (toggle.textContent = `${members ? "− Remove" : "+ Add"} ${place.label}`);
  if (place.needed || value) draw();
  name();
  const read = () => {
    if (!members) return undefined;
    // Keys that the schema does not list may have been typed as JSON.
    const others = Object.entries(value ?? {}).filter(([key]) => !members.has(key));
    const entries = [...members].map(([key, member]) => [key, member.read()]);
    return Object.fromEntries([...entries, ...others].filter(([, each]) => each !== undefined));
  };
  const content = place.needed ? [body] : [toggle, body];
  return { ...fieldset(schema, place, ...content), read, child: (key) => members?.get(key) };
}

function list(schema, place, value) {
  const items = [];
  const body = el("div.fields");
  const append = (given) => {
    const inner = {
      root: place.root,
      label: `${place.label} item`,
      required: true,
      depth: place.depth + 1,
    };
    const item = field(schema.items, inner, given);
    const remove = cross(`Remove this item of ${place.label}`, () => {
      items.splice(items.indexOf(item), 1);
      row.remove();
      add.focus();
    });
    const row = body.appendChild(el("div.item", item.element, remove));
    items.push(item);
    return row;
  };
  const addItem = () => append().querySelector("input, select, textarea, button").focus();
  const add = button("button.quiet", addItem, `+ Add to ${place.label}`);
  const least = place.needed ? Math.min(schema.minItems ?? 0, MAX_FIRST_ITEMS) : 0;
  for (const given of value ?? Array(least)) append(given);
  const isGiven = () => items.length > 0 || place.needed || Array.isArray(value);
  const read = () => (isGiven() ? items.map((item) => item.read()) : undefined);
  return { ...fieldset(schema, place, body, add), read, child: (key) => items[key] };
}
