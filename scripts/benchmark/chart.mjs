import { showRatio } from "./measure.mjs";

const [WIDTH, LABELS, LONGEST, TOP, BAR] = [640, 270, 310, 54, 22];

/** Draws duly's ratio to BullMQ as SVG: a bar for each row, best first, and a line at 1x. */
export function chart(bars) {
  const unit = LONGEST / Math.max(1, ...bars.map(({ ratio }) => ratio));
  const x = (ratio) => LABELS + Math.max(1, Math.round(unit * ratio));
  const bottom = TOP + bars.length * BAR;
  const drawn = bars
    .toSorted((a, b) => b.ratio - a.ratio)
    .map(({ title, ratio }, n) => {
      const y = TOP + n * BAR;
      // A figure stands right of the line at 1x, so that the line never crosses it.
      return `<text x="16" y="${y + 13}">${title}</text>
<rect x="${LABELS}" y="${y}" width="${x(ratio) - LABELS}" height="${BAR - 5}" rx="2" fill="${ratio >= 1 ? "#0f766e" : "#b45309"}"/>
<text x="${x(Math.max(1, ratio)) + 6}" y="${y + 13}">${showRatio(ratio)}</text>`;
    });
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 12}" width="${WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2933">
<title>duly's jobs a second, as a multiple of BullMQ's</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="24" font-weight="bold">duly's jobs a second, as a multiple of BullMQ's</text>
${drawn.join("\n")}
<path d="M${x(1)} ${TOP - 6}V${bottom}" stroke="#1f2933" stroke-dasharray="3 2"/>
<text x="${x(1)}" y="${TOP - 10}" text-anchor="middle">1x</text>
</svg>
`;
}
