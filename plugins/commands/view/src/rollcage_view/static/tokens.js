// What a trainer would get. A run holds ids and no tokenizer, so tokens are marked by message and by id.

import { fold, h } from "./dom.js";
import { count, counted, score } from "./format.js";

const MAX_DRAWN = 4000;

/** The sampled tokens of one call, shaded by how unlikely each was. */
export function sampled({ sampled_ids: ids, logprobs, inexact }, isTrained) {
  const mean = logprobs.reduce((sum, value) => sum + value, 0) / (logprobs.length || 1);
  const kind = isTrained
    ? counted(ids.length, "trainable token")
    : `${counted(ids.length, "token")}, not trainable`;
  const token = (id, at) =>
    h(
      "span",
      { title: `logprob ${score(logprobs[at])}`, style: { "--doubt": 1 - Math.exp(logprobs[at] ?? 0) } },
      id,
    );
  return fold(
    isTrained ? ".tokens.trained" : ".tokens",
    [kind, h("span.dim", ` · ${inexact ?? `mean logprob ${score(mean)}`}`)],
    () => [
      h(".ids", ids.slice(0, MAX_DRAWN).map(token)),
      ids.length > MAX_DRAWN && h("span.dim", `And ${count(ids.length - MAX_DRAWN)} more.`),
    ],
  );
}

/** The loss mask of one sample, from its spans of `[bit, length]`. */
export function mask(spans) {
  const sum = (some) => some.reduce((total, [, length]) => total + length, 0);
  const span = ([bit, length]) =>
    h(bit ? "i.on" : "i", {
      style: { flex: length },
      title: counted(length, bit ? "trainable token" : "masked token"),
    });
  const text = `${count(sum(spans.filter(([bit]) => bit)))} of ${counted(sum(spans), "token")} trainable`;
  return h(".mask", h(".spans", spans.map(span)), h("span.dim.small", text));
}
