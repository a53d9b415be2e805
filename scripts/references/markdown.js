export const code = (text) => `\`${text}\``;

/** Plain text, in which only `code` is markup. */
export const prose = (text) =>
  text.replace(/\s+/g, ' ').replace(/`[^`]*`|[<*[]/g, (found) => (found.length > 1 ? found : `\\${found}`));

export const sentence = (text) => prose(text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, '.'));

/** As GitHub makes it of a heading. */
export const anchorOf = (heading) =>
  heading
    .toLowerCase()
    .replace(/[^\p{L}\p{N} _-]/gu, '')
    .replaceAll(' ', '-');

export const contents = (headings) => headings.map((heading) => `[${heading}](#${anchorOf(heading)})`).join(' · ');

export function table(header, rows) {
  const line = (cells) => `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return rows.length > 0 && [line(header), `|${'---|'.repeat(header.length)}`, ...rows.map(line)].join('\n');
}

export const page = (title, ...blocks) =>
  `${[`# ${title}`, '<!-- Made by "npm run docs". Change the source, not this file. -->', ...blocks.flat(Infinity)].filter(Boolean).join('\n\n')}\n`;
