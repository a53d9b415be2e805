import type { Section } from './section.ts';
import { background } from './sections/background.ts';
import { cli } from './sections/cli.ts';
import { cold, coldBurst, warm, warmBurst } from './sections/create.ts';
import { files } from './sections/files.ts';
import { live, output } from './sections/live.ts';
import { memory } from './sections/memory.ts';

const SECTIONS = [warm, warmBurst, cold, coldBurst, live, memory, background, cli, files, output];

export const USAGE = [
  'Usage: npm run bench -- [--quick] [section...]',
  '',
  '  --quick     few and small samples, which only prove that it runs',
  '',
  ...SECTIONS.map(
    ({ name, summary, needsDocker }) => `  ${name.padEnd(12)}${summary}${needsDocker ? ' (Docker)' : ''}`,
  ),
].join('\n');

export interface Options {
  quick: boolean;
  sections: Section[];
}

/** Undefined if any word is unknown. */
export function parseOptions(args: string[]): Options | undefined {
  const names = new Set(args.filter((word) => word !== '--quick'));
  const sections = SECTIONS.filter(({ name }) => names.size === 0 || names.has(name));
  return sections.length < names.size ? undefined : { quick: args.includes('--quick'), sections };
}
