// Runs at the end of a report's page, in a browser. It writes what it finds into the page's title.
const found = [];
const column = (title) => [...document.querySelectorAll("th")].find((th) => th.textContent.trim() === title);
const cells = (title) =>
  [...document.querySelectorAll("tbody tr")].map((row) => row.cells[column(title).cellIndex].textContent);

found.push(`charts ${document.querySelectorAll("figure svg").length}`);
found.push(`rows ${cells("shape").length}`);

column("time us").querySelector("button").click();
const times = cells("time us").map(Number);
found.push(`ascending ${times.every((us, i) => i === 0 || us >= times[i - 1])}`);
column("time us").querySelector("button").click();
found.push(`slowest ${cells("shape")[0]}`);

document.getElementById("more").click();
found.push(`all ${cells("shape").length}`);
document.getElementById("filter").value = "CUBLAS bf16";
document.getElementById("filter").dispatchEvent(new Event("input"));
found.push(`filtered ${cells("shape").length}`);

// No label may be cut off, and no level one may cover another.
let clipped = 0;
let covered = 0;
for (const svg of document.querySelectorAll("figure svg")) {
  const frame = svg.getBoundingClientRect();
  const level = [];
  for (const text of svg.querySelectorAll("text")) {
    const box = text.getBoundingClientRect();
    if (box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom) ++clipped;
    if (!text.hasAttribute("transform")) level.push(box);
  }
  const slack = 3;
  level.forEach((a, i) => {
    covered += level.slice(0, i).some((b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > slack &&
                                             Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > slack);
  });
}
found.push(`clipped ${clipped}`, `covered ${covered}`);
found.push(`injected ${window.injected ?? document.images.length}`);
document.title = found.join(", ");
