// One message: its reasoning, text, images and tool calls.

import { fill, fold, h, marked } from "./dom.js";
import { count, isTable, shown } from "./format.js";

const [LONG_CHARACTERS, LONG_LINES] = [3000, 30];
const PLAIN_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;

const holds = (text, q) => Boolean(q) && text.toLowerCase().includes(q.toLowerCase());

/** `q` is the text that was searched for. Whatever holds it starts open. */
export function content(message, q) {
  const parts =
    typeof message.content === "string" ? [{ type: "text", text: message.content }] : message.content;
  const kind = message.role === "tool" ? "pre" : ".prose";
  const all = [
    (message.reasoning ?? []).map(({ text }) => reasoning(text, q)),
    parts.map((part) => (part.type === "image" ? image(part.url) : part.text && passage(kind, part.text, q))),
    (message.tool_calls ?? []).map((call) => toolCall(call, q)),
  ];
  return all.flat().some(Boolean) ? all : h(".dim", "(empty)");
}

/** Text, of which a long one shows its start until it is asked for. */
export function passage(spec, text, q) {
  const start = text.slice(0, LONG_CHARACTERS).split("\n", LONG_LINES).join("\n");
  if (text.length - start.length < 200 || holds(text, q)) return h(spec, marked(text, q));
  const element = h(spec, start, "…");
  const more = `Show all ${count(text.length)} characters`;
  element.append(h("button.more", { onclick: () => fill(element, text) }, more));
  return element;
}

export function image(url) {
  if (PLAIN_IMAGE.test(url)) {
    return h("img", { src: url, alt: "An image", onclick: ({ target }) => target.classList.toggle("whole") });
  }
  const why = url.startsWith("data:")
    ? "An image of a kind that is not shown"
    : "A remote image, not fetched";
  return h(".unfetched", h("span.dim", why), h("code", url.slice(0, 300)));
}

function reasoning(text, q) {
  if (!text) return h(".reasoning.dim", "Reasoning that the provider hides");
  return fold(
    ".reasoning",
    "Reasoning",
    () => passage(".prose", text, q),
    text.length < 600 || holds(text, q),
  );
}

function toolCall({ name, id, arguments: written }, q) {
  const given = parsed(written);
  const argument = ([key, value]) => [h("dt", key), h("dd", passage("pre", shown(value), q))];
  return h(
    ".call",
    h(
      "header",
      h("b", marked(name, q)),
      !given && h("span.alarm", "not a JSON object"),
      h("span.dim.push", id),
    ),
    given ? h("dl", Object.entries(given).map(argument)) : passage("pre", written, q),
  );
}

function parsed(text) {
  // A number keeps the digits that the model wrote, where the browser can give them.
  const exact = (_, value, raw) => (typeof value === "number" && raw ? JSON.rawJSON(raw.source) : value);
  try {
    return isTable(JSON.parse(text)) ? JSON.parse(text, exact) : null;
  } catch {
    return null;
  }
}
