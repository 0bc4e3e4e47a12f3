// One episode: a transcript, and beside it all else that was recorded.

import { amended, link, selection } from "./address.js";
import { artifact } from "./artifacts.js";
import { conversation } from "./conversation.js";
import { h } from "./dom.js";
import { count, counted, duration, flat } from "./format.js";
import { errors, graderOutput, scores, traceName } from "./grading.js";
import { bars } from "./plots.js";
import { mask } from "./tokens.js";
import { button, card, cost, empty, facts, outcome, quiet, reward, shade } from "./widgets.js";

export const episode = {
  trail: (state) => [
    ["Runs", link("runs")],
    [state.run, link("run", { run: state.run })],
    ["Episodes", link("episodes", selection(state))],
    [state.task],
  ],
  load: (state, ask) => Promise.all(["episode", "group", "around"].map((question) => ask(question, state))),
  draw([shown, group, around], state) {
    const at = shown.traces[Number(state.trace)] ? Number(state.trace) : 0;
    const trace = shown.traces[at];
    const to = (row) =>
      row && link("episode", { ...selection(state), task: row.task ?? state.task, rollout: row.rollout });
    return [
      h(
        ".title",
        h("h1", state.task),
        rollouts(group, shown.index, to),
        h("span.dim.push", around.place && `${count(around.place)} of ${count(around.total)}`),
        button("Previous", to(around.previous), "p"),
        button("Next", to(around.next), "n"),
      ),
      h(
        ".split",
        h(
          "div",
          h(
            ".strip",
            traces(shown.traces, at),
            h("button.button.push", { "data-key": "e", onclick: expand }, "Expand all", h("kbd", "e")),
          ),
          errors(shown),
          trace
            ? conversation(trace, { leaf: state.leaf, name: "leaf", q: state.q, isLinked: true })
            : empty("No trace", "The episode ended before an agent began."),
          trace?.collected && files(state.run, trace),
        ),
        h("aside", details(state.run, shown, trace)),
      ),
    ];
  },
  arrive({ node }, [, , around]) {
    // Going up leads to the page of the table that holds this episode.
    if (around.page > 1) document.querySelector("#trail [data-key=u]").hash += `&page=${around.page}`;
    const target = document.getElementById(`node-${node}`);
    target?.focus({ preventScroll: true });
    (target ?? document.querySelector(".conversation mark"))?.scrollIntoView({ block: "center" });
  },
};

/** The episodes of one task, as links. */
export function rollouts(group, chosen, hrefOf) {
  const one = (row) =>
    h(
      "a",
      {
        href: hrefOf(row),
        title: `Rollout ${row.rollout}: ${outcome(row)}`,
        "aria-current": row.rollout === chosen && "true",
      },
      h("i", shade(row)),
      row.rollout,
    );
  return h("nav.choices.rollouts", { "aria-label": "Rollouts" }, group.map(one));
}

function traces(all, chosen) {
  const one = (trace, at) =>
    h(
      "a",
      {
        href: amended({ trace: at, leaf: null, node: null }),
        "data-key": at + 1,
        "aria-current": at === chosen && "page",
      },
      traceName(all, at),
      h("span.size", count(trace.nodes.length)),
    );
  return h("nav.tabs", { "aria-label": "Traces" }, all.map(one));
}

function expand() {
  for (const fold of document.querySelectorAll(".turn details")) fold.open = true;
  // A fold builds its body a moment after it opens.
  setTimeout(() => document.querySelectorAll(".conversation .more").forEach((more) => more.click()), 50);
}

function files(run, trace) {
  const { files: all, is_cut: isCut } = trace.collected;
  const body = all.length
    ? all.map((file) => artifact(run, trace, file))
    : quiet("Its folder is missing or empty.");
  return card("Artifacts", `${isCut ? "the first " : ""}${counted(all.length, "file")}`, body);
}

function details(run, shown, trace) {
  const state = !shown.ok
    ? "error"
    : shown.pending
      ? "pending"
      : shown.reward == null
        ? "unscored"
        : "scored";
  const listed = (title, values) => flat(values).length > 0 && card(title, null, facts(flat(values)));
  const { key, prompt, system_prompt: system, info, ...task } = shown.task;
  return [
    card("Reward", reward({ state, reward: shown.reward }), scores(shown)),
    graderOutput(run, shown, true),
    listed("Task", { prompt: trace?.nodes.length ? null : prompt, ...info, ...task }),
    trace && usage(shown, trace),
    trace?.masks.length > 0 && card("Training", counted(trace.masks.length, "sample"), trace.masks.map(mask)),
    listed("Final state", trace?.state ?? {}),
    listed("Info", shown.info),
  ];
}

function usage(shown, trace) {
  const { input, output, cached, reasoning, usd } = trace.usage;
  const phases = Object.entries(trace.timings).map(([label, value]) => ({
    label,
    value,
    text: duration(value),
  }));
  const model = trace.calls.findLast((call) => call.model)?.model;
  const rows = [
    model && ["model", model],
    trace.reward != null && trace.reward !== shown.reward && ["own reward", trace.reward],
    ["model calls", count(trace.calls.filter((call) => call.reply != null).length)],
    ["tokens in", count(input) + (cached ? ` (${count(cached)} cached)` : "")],
    ["tokens out", count(output) + (reasoning ? ` (${count(reasoning)} reasoning)` : "")],
    ["cost", cost(usd)],
    trace.trainable === false && ["trainable", "no"],
    trace.dropped && ["dropped fields", trace.dropped.join(", ")],
    ["episode id", shown.id],
  ];
  return card("Trace", trace.role, facts(rows), phases.length > 0 && bars(phases));
}
