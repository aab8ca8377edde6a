"use strict";
// Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

async function copy(code) {
  // Selected as well, since a page on plain HTTP has no clipboard.
  getSelection().selectAllChildren(code);
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  byId("said").textContent = copied || document.execCommand("copy") ? "Copied" : "Selected; copy it with Ctrl+C";
  setTimeout(() => byId("said").replaceChildren(), 2000);
}

const TONES = {
  regression: "bad", failure: "bad", not_run: "bad", flaky: "warn", newly_passing: "good", passing: "good",
};

function testRow([id, standing, outcome, seconds, , details]) {
  const plain = ["passing", "failure", "skipped", "not_run"].includes(standing);
  const words = plain ? outcome : standing.replace("_", " ") + (outcome === "passed" ? "" : `: ${outcome}`);
  const line = [
    element("span", "time quiet", seconds ? `${seconds.toFixed(2)} s` : ""),
    element("span", `badge ${TONES[standing] ?? ""}`, words), " ", element("code", "", id),
  ];
  if (!details) return element("div", "test", ...line);
  const row = element("details", "test", element("summary", "", ...line));
  if (details.node) row.append(element("p", "quiet", `Node: ${details.node}`));
  if (details.attempts) row.append(element("p", "quiet", `Attempts: ${details.attempts}`));
  if (details.message) row.append(element("p", "lines", details.message));
  if (details.excerpt) row.append(Object.assign(element("pre", "", details.excerpt), { tabIndex: 0 }));
  if (details.rerun) {
    row.append(element("div", "command", element("code", "", details.rerun), element("button", "copy", "Copy")));
  }
  if (details.log) {
    const href = document.body.dataset.base + details.log.split("/").map(encodeURIComponent).join("/");
    row.append(element("p", "", Object.assign(element("a", "", "Whole log"), { href })));
  }
  return row;
}

function listTests(tests) {
  const [search, standing, list, more, anyCause] = ["search", "standing", "list", "more", "any-cause"].map(byId);
  let texts, matches, group = null;

  function show(count) {
    const shown = list.childElementCount;
    list.append(...matches.slice(shown, shown + count).map(testRow));
    more.hidden = list.childElementCount === matches.length;
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) texts ??= tests.map((test) => `${test[0]} ${test[5]?.message ?? ""}`.toLowerCase());
    matches = tests.filter((test, index) =>
      (!standing.value || test[1] === standing.value) &&
      (group === null || test[4] === group) &&
      words.every((word) => texts[index].includes(word)));
    byId("matches").textContent = `${matches.length} of ${tests.length}`;
    anyCause.hidden = group === null;
    list.replaceChildren();
    show(20);
  }

  function choose(chosen) {
    [group, search.value, standing.value] = [chosen, "", ""];
    filter();
    search.focus();
  }

  search.addEventListener("input", filter);
  standing.addEventListener("change", filter);
  anyCause.addEventListener("click", () => choose(null));
  more.addEventListener("click", () => {
    const first = list.childElementCount;
    show(200);
    // The keyboard goes on at the first new row, and not 200 rows further down.
    const row = list.children[first];
    (row.querySelector("summary") ?? Object.assign(row, { tabIndex: -1 })).focus();
  });
  for (const button of document.querySelectorAll("[data-group]")) {
    button.addEventListener("click", () => choose(Number(button.dataset.group)));
  }
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      search.focus();
    }
  });
  filter();
}

document.addEventListener("click", (event) => {
  if (event.target.matches("button.copy")) copy(event.target.previousElementSibling);
});
// The cause stands at the end of an excerpt.
const toEnd = (within) => within.querySelectorAll("pre").forEach((pre) => (pre.scrollTop = pre.scrollHeight));
document.addEventListener("toggle", (event) => toEnd(event.target), true);
toEnd(document);
if (byId("index")) listTests(JSON.parse(byId("index").textContent));
