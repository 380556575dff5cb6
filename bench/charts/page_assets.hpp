// The style and the script of the report's page. The script sorts and filters the table.
#pragma once

#include <string_view>

namespace lowmm::bench {

inline constexpr std::string_view kPageStyle = R"css(
body { font: 14px/1.4 Helvetica, Arial, "Liberation Sans", sans-serif; color: #222; background: #fff;
       max-width: 1240px; margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere; }
h2 { margin-top: 40px; border-bottom: 1px solid #ccc; font-size: 19px; }
figure { margin: 0; }
.wide { overflow-x: auto; }
div.wide { max-height: 80vh; }
.warning, .advice { padding: 8px 12px; background: #fdeee3; border-left: 4px solid #c50; }
.advice { background: #e9f2fa; border-color: #1864ab; }
table { border-collapse: collapse; font-size: 12px; font-variant-numeric: tabular-nums; white-space: nowrap; }
td, th { padding: 2px 7px; text-align: right; }
.t { text-align: left; }
th { position: sticky; top: 0; background: #e8e8e8; }
th button { all: unset; cursor: pointer; }
th button:focus-visible { outline: 2px solid #1864ab; }
th[aria-sort=ascending] button::after { content: " \25B2"; }
th[aria-sort=descending] button::after { content: " \25BC"; }
tbody tr { border-bottom: 1px solid #eee; }
tbody tr:hover { background: #eef4fa; }
tr.wrong { color: #b00; font-weight: bold; }
tr.best { background: #e9f2fa; font-weight: bold; }
input { width: 280px; padding: 4px; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 16px; }
dt { color: #555; }
dd { margin: 0; }
)css";

inline constexpr std::string_view kPageScript = R"js(
const table = document.getElementById("results");
const body = table.tBodies[0];
const filter = document.getElementById("filter");
const more = document.getElementById("more");
const rows = Array.from(body.rows, (element) => ({element}));
let limit = Number(table.dataset.limit);

function cellsOf(row) {
  return row.cells ??= Array.from(row.element.cells, (cell) => cell.textContent.trim());
}

function show() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matching = rows.filter((row) =>
    words.every((word) => (row.text ??= cellsOf(row).join(" ").toLowerCase()).includes(word)));
  const shown = document.createDocumentFragment();
  body.replaceChildren();
  for (const row of matching.slice(0, limit)) {
    row.element.hidden = false;
    shown.append(row.element);
  }
  body.append(shown);
  more.hidden = matching.length <= limit;
  document.getElementById("count").textContent = `${body.rows.length} of ${rows.length} rows`;
}

// Empty cells go last, in either direction.
function sortBy(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const order = header.className === "n" ? (a, b) => a - b : new Intl.Collator("en", {numeric: true}).compare;
  const column = header.cellIndex;
  rows.sort((first, second) => {
    const [a, b] = [cellsOf(first)[column], cellsOf(second)[column]];
    return a === "" || b === "" ? (a === "") - (b === "") : sign * order(a, b);
  });
  show();
}

for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sortBy(header));
filter.addEventListener("input", show);
more.addEventListener("click", () => {
  limit = Infinity;
  show();
});
show();
)js";

}  // namespace lowmm::bench
