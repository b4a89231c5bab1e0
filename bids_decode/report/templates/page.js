"use strict";

async function saveFigure(figure, format) {
  const image = figure.querySelector("img");
  let blob = new Blob([Uint8Array.from(atob(image.src.split(",")[1]), (c) => c.charCodeAt(0))], { type: "image/svg+xml" });
  if (format === "png") {
    const canvas = document.createElement("canvas");
    const scale = 300 / 96; // dots per inch over CSS pixels per inch
    [canvas.width, canvas.height] = [image.naturalWidth * scale, image.naturalHeight * scale];
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    blob = await new Promise((resolve) => canvas.toBlob(resolve));
  }
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: `${figure.id}.${format}` }).click();
}

// Numbers are read from a cell's text, as in "1,234 of 2,000" or "p < 0.001". Cells without one come last.
function sortTable(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const number = (row) => {
    const value = parseFloat(text(row).replaceAll(",", "").replace("−", "-").match(/-?\d[\d.]*/));
    return value + 1e-9 * (text(row).includes(">") - text(row).includes("<"));
  };
  const byNumber = (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b));
  const byText = (a, b) => sign * text(a).localeCompare(text(b), "en", { numeric: true });
  body.append(...[...body.rows].sort(heading.matches(".n") ? byNumber : byText));
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
}

for (const heading of document.querySelectorAll(".sortable th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.onclick = () => sortTable(heading);
}
for (const button of document.querySelectorAll("[data-save]")) {
  button.onclick = () => saveFigure(button.closest("figure"), button.dataset.save);
}
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((details) => (details.open = true)));
