"use strict";
// Sorts, filters and pages the tables. Only one page of rows is in the document, so their number does not matter.
// Data reaches the document through textContent alone.

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function enliven(box) {
  const { caption, columns, links, sorted_by, page_rows } = JSON.parse(box.querySelector("script").textContent);
  const all = columns[0].codes.map((_, row) => row);
  const headers = [...box.querySelectorAll("thead th")];
  const statuses = columns.find((column) => column.style === "status");
  let by = sorted_by, direction = 1, page = 0, rows = all;

  const search = make("input", { type: "search", placeholder: "word or name=value", oninput: select });
  const status = make("select", { onchange: select }, make("option", { value: "" }, "any"));
  statuses?.texts.forEach((text, code) => status.append(make("option", { value: code }, text)));
  const position = make("span", {});
  position.setAttribute("role", "status");
  const turns = [["Previous", -1], ["Next", 1]].map(([label, step]) =>
    make("button", { type: "button", onclick: () => turn(step) }, label));

  function turn(step) {
    page = Math.max(0, Math.min(page + step, Math.ceil(rows.length / page_rows) - 1));
    draw();
  }

  // A row must match every word. name=value asks for exactly that value in the column of that name.
  function matcher(word) {
    const [name, ...rest] = word.split("=");
    const named = rest.length ? columns.filter((column) => column.title.toLowerCase() === name) : [];
    const fits = named.length ? (text) => text === rest.join("=") : (text) => contains(text, word);
    const hits = (named.length ? named : columns).map(({ texts, codes }) =>
      [texts.map((text) => fits(text.toLowerCase())), codes]);
    return (row) => hits.some(([fitting, codes]) => fitting[codes[row]]);
  }

  function contains(text, word) {
    return word.includes("=") ? text.split(" ").includes(word) : text.includes(word);
  }

  function select() {
    const tests = search.value.toLowerCase().split(/\s+/).filter(Boolean).map(matcher);
    if (status.value) tests.push((row) => statuses.codes[row] === Number(status.value));
    rows = all.filter((row) => tests.every((test) => test(row)));
    if (by !== null) {
      // Empty cells come last in both directions.
      const codes = columns[by].codes;
      rows.sort((a, b) => (codes[a] < 0) - (codes[b] < 0) || direction * (codes[a] - codes[b]));
    }
    page = 0;
    draw();
  }

  function cell(column, at, row) {
    const text = column.texts[column.codes[row]] ?? "";
    const failed = column === statuses && !["ok", "duplicate", "rejected"].includes(text);
    const content = at === 0 && links[row] ? make("a", { href: `#${links[row]}` }, text) : text;
    return make("td", { className: column.style + (failed ? " failed" : "") }, content);
  }

  function draw() {
    const start = page * page_rows, shown = rows.slice(start, start + page_rows);
    box.querySelector("tbody").replaceChildren(
      ...shown.map((row) => make("tr", {}, ...columns.map((column, at) => cell(column, at, row)))));
    headers.forEach((header, at) => at === by
      ? header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending")
      : header.removeAttribute("aria-sort"));
    const [first, last, total] = [start + 1, start + shown.length, rows.length].map((n) => n.toLocaleString("en"));
    position.textContent = rows.length ? `Rows ${first} to ${last} of ${total}` : "No row matches";
    // A button that was really disabled would lose the keyboard's focus.
    turns[0].setAttribute("aria-disabled", page === 0);
    turns[1].setAttribute("aria-disabled", start + page_rows >= rows.length);
  }

  headers.forEach((header, at) => header.replaceChildren(make("button", {
    type: "button",
    onclick() {
      direction = at === by ? -direction : 1;
      by = at;
      select();
    },
  }, header.textContent)));
  if (all.length > page_rows) {
    search.setAttribute("aria-label", `Filter ${caption.toLowerCase()}`);
    const filters = make("div", { className: "controls" }, make("label", {}, "Filter", search));
    if (statuses) filters.append(make("label", {}, "Status", status));
    box.prepend(filters);
    box.append(make("div", { className: "controls pager" }, position, ...turns));
  }
  draw();
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target?.scrollIntoView();
}

document.querySelectorAll(".sortable").forEach(enliven);
document.addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
