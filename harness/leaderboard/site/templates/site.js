// Sorting, filtering and copying. Every page is complete without JavaScript.

function sortTable(header) {
  const ascending = header.ariaSort !== "ascending";
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = ascending ? "ascending" : "descending";
  const body = header.closest("table").tBodies[0];
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    const text = (cell.dataset.value ?? cell.textContent).trim();
    return { row, text, number: cell.tagName === "TD" ? parseFloat(text.replaceAll(",", "")) : NaN };
  });
  const compare = (a, b) => (isNaN(a.number - b.number) ? a.text.localeCompare(b.text) : a.number - b.number);
  // Empty cells go last in either direction.
  keyed.sort((a, b) => !a.text - !b.text || (ascending ? compare(a, b) : compare(b, a)));
  body.append(...keyed.map(({ row }) => row));
}

function filterItems(form) {
  const { text, source, inside } = Object.fromEntries(new FormData(form));
  const terms = text.toLowerCase().split(/\s+/);
  const items = [...document.querySelectorAll("[data-find]")];
  for (const item of items) {
    item.hidden = Boolean(
      !terms.every((term) => item.dataset.find.toLowerCase().includes(term)) ||
        (source && item.dataset.source !== source) ||
        (inside && "outside" in item.dataset),
    );
  }
  for (const group of document.querySelectorAll("[data-group]")) {
    group.hidden = !group.querySelector("[data-find]:not([hidden])");
  }
  const visibleCount = items.filter((item) => !item.hidden).length;
  form.querySelector("output").value = visibleCount < items.length ? `${visibleCount} of ${items.length} shown` : "";
}

async function copyCommand(button) {
  const code = button.parentNode.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // The Clipboard API is unavailable on pages served over HTTP.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortTable(button.parentNode));
}
for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", () => copyCommand(button));
}
for (const form of document.querySelectorAll(".filters")) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => filterItems(form));
  // Back navigation restores the form's values, so filter again.
  addEventListener("pageshow", () => filterItems(form));
}
