"use strict";
// Sorts, filters and pages the tables, follows links into closed parts, and adds the copy buttons.
// Only one page of rows is in the document, so their number does not matter.
// Data reaches the document through textContent alone.

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// The terms of a filter, each a word or a [name, values] pair. Spaces and commas part them, but for those in a tuple,
// around = or ==, and between the numbers of one name, as in BM=64,128.
function terms(filter) {
  const tidy = filter.toLowerCase().replace(/\s*==?\s*/g, "=");
  const term = /([^\s,=]+)=(\(.*?\)+|[^\s,]*)((?:\s*,\s*-?[\d.]+(?![^\s,]))*)|[^\s,]+/g;
  return [...tidy.matchAll(term)].map(([word, name, value, more]) =>
    name ? [name, [value, ...more.split(",").slice(1)].map(unspaced)] : word);
}

function unspaced(text) {
  return text.toLowerCase().replace(/\s/g, "");
}

function enliven(box) {
  const { caption, columns, links, remarks, sorted_by, page_rows } = JSON.parse(box.querySelector("script").textContent);
  const all = columns[0].codes.map((_, row) => row);
  const headers = [...box.querySelectorAll("thead th")];
  const statuses = columns.find((column) => column.style === "status");
  let by = sorted_by, direction = 1, page = 0, rows = all, sought = null;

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

  // A row must match every term. name=value asks for exactly that value: in the column of that name, or else among
  // the pairs of any cell, as a shape has them. While the value is still to be typed, any will do.
  function matcher(term) {
    let searched = remarks ? [...columns, remarks] : columns;
    let fits = (text) => text.toLowerCase().includes(term);
    if (Array.isArray(term)) {
      const [name, values] = term;
      const is_wanted = (value) => values[0] === "" || values.includes(unspaced(value));
      const named = columns.filter((column) => column.title.toLowerCase() === name);
      if (named.length) [searched, fits] = [named, is_wanted];
      else fits = (text) => terms(text).some((pair) => Array.isArray(pair) && pair[0] === name && is_wanted(pair[1][0]));
    }
    const hits = searched.map(({ texts, codes }) => [texts.map(fits), codes]);
    return (row) => hits.some(([fitting, codes]) => fitting[codes[row]]);
  }

  function select() {
    const tests = terms(search.value).map(matcher);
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
    const content = at === 0 && links[row] ? make("a", { href: `#${links[row]}` }, text) : make("span", {}, text);
    return make("td", { className: column.style + (failed ? " failed" : "") }, content);
  }

  function lines(row) {
    const cells = columns.map((column, at) => cell(column, at, row));
    const line = make("tr", { className: row === sought ? "sought" : "" }, ...cells);
    const remark = remarks?.texts[remarks.codes[row]];
    if (remark === undefined) return [line];
    return [line, make("tr", { className: "remark" }, make("td", { colSpan: columns.length }, make("div", {}, remark)))];
  }

  function draw() {
    const start = page * page_rows, shown = rows.slice(start, start + page_rows);
    box.querySelector("tbody").replaceChildren(...shown.flatMap(lines));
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
  box.addEventListener("seek", (event) => {
    sought = event.detail;
    search.value = status.value = "";
    select();
    turn(Math.floor(rows.indexOf(sought) / page_rows));
    box.querySelector(".sought")?.scrollIntoView({ block: "center" });
  });
  draw();
}

// Opens the parts around the target of a link. "#ID:3" is the fourth row of the first table in that element.
// Unless it has to, it leaves scrolling to the browser, which knows where Back should return to.
function reveal(hash, must_scroll) {
  const [id, row] = hash.slice(1).split(":");
  const target = document.getElementById(id);
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    must_scroll ||= !fold.open;
    fold.open = true;
  }
  if (row) target?.querySelector(".sortable")?.dispatchEvent(new CustomEvent("seek", { detail: Number(row) }));
  else if (must_scroll) target?.scrollIntoView();
}

function addCopyButton(card) {
  const code = card.querySelector("pre");
  const button = make("button", {
    type: "button",
    onclick() {
      // Unlike navigator.clipboard, this also works in a page that is served over plain HTTP.
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
      setTimeout(() => { button.textContent = "Copy"; }, 2000);
    },
  }, "Copy");
  button.setAttribute("aria-live", "polite");
  code.before(button);
}

document.querySelectorAll(".sortable").forEach(enliven);
document.querySelectorAll(".paste").forEach(addCopyButton);
document.addEventListener("click", (event) => {
  const hash = event.target.closest("a")?.hash;
  // Later, since the browser must first note where the page stood.
  if (hash) setTimeout(reveal, 0, hash, true);
});
addEventListener("hashchange", () => reveal(location.hash, false));
reveal(location.hash, false);
