// Renders the form that an MCP server requests.

import { renderButton, renderControlGroup } from "./components.js";
import { createElement } from "./dom.js";

/**
 * Renders a form for a JSON Schema. The actor validates the response.
 * @param {object} schema
 * @param {(text: string) => Promise<*>} sendResponse Receives the values as JSON, or "decline".
 */
export function renderElicitationForm({ properties = {}, required = [] }, sendResponse) {
  // The actor would take the response `{}` as the value of a form's only field, so that field is always required.
  const hasSingleField = Object.keys(properties).length === 1;
  const fields = Object.entries(properties).map(([name, schema]) => {
    const input = renderInput(schema);
    input.required = hasSingleField || required.includes(name);
    return { name, schema, input };
  });

  function submitValues() {
    const filledFields = fields.filter(({ input }) => input.value);
    const entries = filledFields.map(({ name, schema, input }) => [name, parseValue(input.value, schema)]);
    return sendResponse(JSON.stringify(Object.fromEntries(entries)));
  }

  return renderControlGroup((createHandler) => {
    const handleDecline = createHandler(() => sendResponse("decline"));
    const actions = createElement(
      "div.actions",
      createElement("button.primary", "Answer"),
      renderButton("Decline", handleDecline),
    );
    return createElement("form.stack", { onsubmit: createHandler(submitValues) }, fields.map(renderField), actions);
  });
}

function getAllowedValues(schema) {
  if (schema.type === "boolean") return [true, false];
  return schema.enum ?? schema.oneOf?.map((alternative) => alternative.const);
}

function renderInput(schema) {
  const allowedValues = getAllowedValues(schema);
  if (!allowedValues) return createElement("input", { placeholder: schema.type === "array" ? '["one", "two"]' : "" });
  const options = ["", ...allowedValues].map((value) => createElement("option", String(value)));
  return createElement("select", options);
}

function renderField({ name, schema, input }) {
  const title = createElement("span", String(schema.title ?? name));
  return createElement("label", title, input, createElement("span.muted", String(schema.description ?? "")));
}

/** Returns `text` parsed as JSON, unless the field is a string or `text` is not valid JSON. */
function parseValue(text, schema) {
  if ((schema.type ?? "string") === "string") return text;
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
