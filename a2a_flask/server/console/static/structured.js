// The wire of forms: three draft extensions, two for what a skill takes and one for a question.

import { keysOf } from "./json.js";

const SCHEMAS = "https://a2a-protocol.org/extensions/media-type-schemas/v1";
const HINTS = "https://a2a-protocol.org/extensions/skill-invocation-hints/v1";
const INPUT = "https://github.com/a2aproject/experimental-ext-structured-input/tree/main/v1";
const ANSWERS = "urn:a2a-flask:answers:v1";
export const FORM_EXTENSIONS = [SCHEMAS, HINTS, INPUT];

const essence = (mediaType) => mediaType.split(";")[0].trim().toLowerCase();

/** What a skill takes as data: `{schema, toPart, configuration}`, if the card says. */
export function skillInput(card, { id, outputModes = card.defaultOutputModes }) {
  const listed = (extension, name) =>
    card.capabilities.extensions?.find(({ uri }) => uri === extension)?.params?.[name] ?? [];
  const schemas = listed(SCHEMAS, "schemas");
  // An earlier draft, under the same URI, listed the skills beside the schemas.
  const skills = [...listed(HINTS, "skills"), ...listed(SCHEMAS, "skills")];
  const { canonicalInputMode: mediaType, canonicalOutputMode: output } =
    skills.find(({ skillId }) => skillId === id) ?? {};
  if (!mediaType || !/[/+]json$/.test(essence(mediaType))) return undefined;
  const entry =
    schemas.find((each) => each.mediaType === mediaType) ??
    schemas.find((each) => essence(each.mediaType) === essence(mediaType));
  return {
    // The page may fetch from no other origin, so a schema that is given by `url` allows any JSON.
    schema: entry?.schema ?? { description: entry?.url && `Its schema is at ${entry.url}` },
    toPart: (data) => ({ data, mediaType }),
    configuration: output && { acceptedOutputModes: [...new Set([output, ...outputModes])] },
  };
}

/** "input_schema", "validation_error" or "structured_input", for a part that is one of those. */
export const roleOf = (part) => ("data" in part ? part.metadata?.[INPUT]?.type : undefined);

/** The metadata by which a reply names the question of a status, as in protocol/forms.py. */
export function answering({ message, timestamp }) {
  const form = message?.parts.find((part) => roleOf(part) === "input_schema");
  const formId = form?.metadata[INPUT].id;
  return { [ANSWERS]: (typeof formId === "string" && formId) || message?.messageId || timestamp };
}

/** What a question takes as data: `{schema, toPart, value, errors, askedBy}`, if it says. */
export function questionInput({ parts }, earlierMessages) {
  const request = parts.find((part) => roleOf(part) === "input_schema");
  if (!request) return undefined;
  const { id, asked_by: askedBy } = request.metadata[INPUT];
  const errors = parts.filter((part) => roleOf(part) === "validation_error").flatMap(errorsIn);
  const last = earlierMessages
    .flatMap((message) => message.parts)
    .findLast((part) => roleOf(part) === "structured_input");
  const isAskedAgain = id === undefined ? errors.length > 0 : last?.metadata[INPUT].id === id;
  const metadata = { [INPUT]: { type: "structured_input", id, answered_by: "person" } };
  return {
    schema: request.data,
    toPart: (data) => ({ data, metadata }),
    value: isAskedAgain ? last?.data : undefined,
    errors,
    askedBy,
  };
}

/** A `{keys, text}` for each error of a part in JSON Schema's basic output format. */
export function errorsIn({ data }) {
  const units = Array.isArray(data?.errors) ? data.errors : [];
  return units.map((unit) => ({ keys: keysOf(unit.instanceLocation ?? ""), text: unit.error }));
}

/** A question's parts without the errors that its form shows, or the words that repeat them. */
export function withoutFieldErrors(parts) {
  const form = parts.findIndex((part) => roleOf(part) === "input_schema");
  const errors = parts.findIndex((part) => roleOf(part) === "validation_error");
  if (form < 0 || errors < 0 || !errorsIn(parts[errors]).length) return parts;
  const repeatsThem = (part, at) => "text" in part && at > form && at === errors - 1;
  return parts
    .map((part, at) => (at === errors ? { text: "That answer does not fit." } : part))
    .filter((part, at) => !repeatsThem(part, at));
}

/** The errors of a refused request, whose violations name a part and then a place in its data. */
export function errorsOf({ violations = [] }) {
  return violations.flatMap(({ field, description: text }) => {
    const place = /parts\[\d+\](?:\.data)?[\s:#]*(.*)/s.exec(field)?.[1];
    if (place === undefined) return [];
    return { keys: place.startsWith("/") ? keysOf(place) : (place.match(/[^.[\]]+/g) ?? []), text };
  });
}
