import { readdirSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { anchorOf } from '../../scripts/references/markdown.js';

export const ROOT = resolve(import.meta.dirname, '../..');
export const read = (path) => readFileSync(`${ROOT}/${path}`, 'utf8');

export const filesIn = (folder, pattern) =>
  readdirSync(`${ROOT}/${folder}`, { recursive: true })
    .filter((name) => pattern.test(name))
    .map((name) => `${folder}/${name}`);

const FENCE = /^( *)(`{3,})(.*)\n([\s\S]*?)^\1\2$/gm;
const SPAN = /(`+)([^`]+)\1/g;
const blanked = (text) => text.replace(/[^\n]/g, ' ');

/** A page's code blocks, spans of code, links and anchors. Each `at` is a file and a line. */
export function parsePage(path, text) {
  const at = ({ index }) => `${path}:${text.slice(0, index).split('\n').length}`;
  const prose = text.replace(FENCE, blanked);
  const seen = new Map();
  const anchors = [...prose.matchAll(/^#+ (.*)/gm)].map(([, heading]) => {
    const anchor = anchorOf(heading.trim().replace(/\]\(.*?\)/g, ''));
    const count = seen.get(anchor) ?? 0;
    seen.set(anchor, count + 1);
    return count ? `${anchor}-${count}` : anchor;
  });
  return {
    path,
    anchors,
    blocks: [...text.matchAll(FENCE)].map((found) => {
      const [language, ...marks] = found[3].trim().split(/\s+/);
      return { at: at(found), language, text: found[4], isRun: !marks.includes('no-run') };
    }),
    spans: [...prose.matchAll(SPAN)].map((found) => ({ at: at(found), text: found[2].replace(/\s+/g, ' ') })),
    links: [...prose.replace(SPAN, blanked).matchAll(/\]\(([^)\s]+)|\b(?:src|srcset|href)="([^"]+)"/g)].map(
      (found) => ({ at: at(found), target: found[1] ?? found[2] }),
    ),
  };
}

export const PAGES = ['README.md', 'SECURITY.md', 'CHANGELOG.md', ...filesIn('docs', /\.md$/)].map((path) =>
  parsePage(path, read(path)),
);

/** Those that are not marked `no-run`. */
export const blocksIn = (...languages) =>
  PAGES.flatMap(({ blocks }) => blocks).filter(({ language, isRun }) => isRun && languages.includes(language));
