import { show } from "./measure.mjs";

const [WIDTH, LABELS, LONGEST, BAR] = [640, 90, 470, 22];

/** Groups of horizontal bars as SVG. Each group has its own scale. */
export function chart(groups) {
  let y = 12;
  const parts = groups.flatMap(({ title, bars }) => {
    y += 24;
    const heading = `<text x="16" y="${y - 8}" font-weight="bold">${title}, jobs a second</text>`;
    const top = Math.max(...bars.map(({ rate }) => rate));
    const drawn = bars.map(({ name, rate }, n) => {
      const [length, line] = [Math.round((LONGEST * rate) / top), y + n * BAR];
      return `<text x="16" y="${line + 13}">${name}</text>
<rect x="${LABELS}" y="${line}" width="${length}" height="${BAR - 5}" rx="2" fill="${n === 0 ? "#0f766e" : "#a8b1bd"}"/>
<text x="${LABELS + length + 6}" y="${line + 13}">${show(rate)}</text>`;
    });
    y += bars.length * BAR + 8;
    return [heading, ...drawn];
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${y}" width="${WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2933">
<title>Jobs a second for duly and its peers</title>
<rect width="100%" height="100%" fill="#fff"/>
${parts.join("\n")}
</svg>
`;
}
