// One branch of one trace, from its root to its leaf.

import { amended } from "./address.js";
import { fold, h } from "./dom.js";
import { compact, count, counted, dollars, duration, words } from "./format.js";
import { content, passage } from "./message.js";
import { sampled } from "./tokens.js";
import { badge, menu, note, quiet, stopReason } from "./widgets.js";

const ACTIONS = { rewrite: "rewrote this message", block: "blocked this message", stop: "ended the work" };

/** `name` is where the address keeps the leaf. With `isLinked`, each message has a link of its own. */
export function conversation(trace, { leaf, name, q, isLinked }) {
  const ends = leaves(trace);
  const end = ends.find((one) => String(one) === leaf) ?? ends[0];
  const calls = new Map(trace.calls.map((call) => [call.reply, call]));
  const requests = trace.nodes.flatMap(({ message }) => message.tool_calls ?? []);
  const view = { trace, calls, q, isLinked, tools: new Map(requests.map((call) => [call.id, call.name])) };
  const main = new Set(path(trace, ends[0]));
  const label = (one) => {
    const nodes = path(trace, one);
    const fork = nodes.findLast((node) => main.has(node));
    const kind =
      one === ends[0]
        ? "Main branch"
        : calls.get(one)?.side
          ? "Side call"
          : fork == null
            ? "Separate branch"
            : `Branch after #${fork}`;
    return [String(one), `${kind} · ${counted(nodes.length, "message")}, to #${one}`];
  };
  const toolset =
    trace.toolsets?.[(calls.get(end) ?? trace.calls.findLast((call) => !call.side))?.tools] ?? [];
  const failed = trace.calls.filter((call) => call.reply == null && call.failed_attempts);
  return h(
    ".conversation",
    ends.length > 1 &&
      h(
        ".branches",
        h("span.dim", `${ends.length} branches`),
        menu(name, "Branch", String(end), ends.map(label)),
      ),
    toolset.length > 0 && tools(toolset),
    path(trace, end).map((node) => turn(view, node)),
    !trace.nodes.length && quiet("This trace has no messages."),
    failed.map(attempts),
    (trace.interventions ?? []).filter((one) => one.node == null).map((one) => intervention(view, one)),
    h(".ending", h("span.dim", "Stop reason"), stopReason(trace.stop), trace.stalled && badge("stalled", "warn")),
    trace.detail && passage("pre.detail", trace.detail, q),
  );
}

export function path({ nodes }, leaf) {
  const found = [];
  for (let at = leaf; at != null; at = nodes[at].parent) found.push(at);
  return found.reverse();
}

/** The main one first. */
function leaves({ nodes, leaf }) {
  const parents = new Set(nodes.map((node) => node.parent));
  const others = [...nodes.keys()].filter((at) => !parents.has(at) && at !== leaf);
  return leaf == null ? others : [leaf, ...others];
}

function turn(view, node) {
  const { trace, calls, tools, q, isLinked } = view;
  const { message, sampled: isSampled } = trace.nodes[node];
  const call = calls.get(node);
  const isTrained = Boolean(call?.tokens) && trace.masks.length > 0;
  return h(
    `article.turn.${message.role}`,
    { id: isLinked && `node-${node}`, class: isTrained && "trained", tabindex: -1, "data-item": true },
    h(
      "header",
      h("b.role", message.role),
      message.role === "tool" && h("code", tools.get(message.tool_call_id)),
      message.is_error && badge("error", "bad"),
      message.role === "assistant" && !isSampled && badge("given, not sampled"),
      ["length", "refusal"].includes(call?.finish) && badge(call.finish, "warn"),
      h("span.dim.push", call && spending(call)),
      h(isLinked ? "a.dim" : "span.dim", { href: isLinked && amended({ node }) }, `#${node}`),
    ),
    call?.failed_attempts && attempts(call),
    content(message, q),
    call?.tokens && sampled(call.tokens, isTrained),
    (trace.interventions ?? []).filter((one) => one.node === node).map((one) => intervention(view, one)),
  );
}

function spending({ usage, seconds }) {
  const cached = usage?.cached ? ` (${compact(usage.cached)} cached)` : "";
  const tokens = usage && `${compact(usage.input)} in${cached} · ${count(usage.output)} out`;
  return [tokens, usage?.usd != null && dollars(usage.usd), duration(seconds)].filter(Boolean).join(" · ");
}

function attempts({ failed_attempts: all }) {
  const line = ({ error, status }) => `${status ? `HTTP ${status}: ` : ""}${error}`;
  return fold(".attempts", counted(all.length, "failed attempt"), () =>
    passage("pre", all.map(line).join("\n")),
  );
}

function intervention({ trace, q }, { hook, action, reason, original, node }) {
  const parent = original?.role === "assistant" ? trace.nodes[node]?.parent : undefined;
  const tokens = trace.calls.findLast((call) => call.prompt === parent)?.tokens;
  return note(
    "warn",
    "The hook ",
    h("code", hook),
    ` ${ACTIONS[action] ?? words(action)}${reason ? `: ${reason}` : "."}`,
    original &&
      fold(".original", "The original", () => [
        content(original, q),
        tokens && sampled(tokens, trace.masks.length > 0),
      ]),
  );
}

function tools(toolset) {
  const one = ({ name, description, parameters }) =>
    fold(".tool", [h("code", name), " ", h("span.dim", description.split("\n")[0])], () => [
      description.includes("\n") && passage(".prose", description),
      passage("pre", JSON.stringify(parameters, null, 2)),
    ]);
  const names = toolset.map(({ name }) => name).join(", ");
  return fold(".toolset", [counted(toolset.length, "tool"), " ", h("code.dim", names)], () =>
    toolset.map(one),
  );
}
