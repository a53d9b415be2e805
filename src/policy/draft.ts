import { z } from 'zod';
import { formatEndpoint, type Host, parseHost } from '../core/hostname.ts';
import { entryOf } from './memo.ts';
import type { Rule } from './network.ts';
import { patternFor, readPattern } from './path-readings.ts';
import { spaceOf } from './reserved.ts';
import { METHOD, ruleLine, shown } from './wording.ts';

const MAX_DRAFTED = 2000;
const MAX_PATHS = 20;
const MAX_LEFT_OUT = 50;

/** The details of an entry of the audit log, as far as they matter here. */
const attemptSchema = z.object({
  decision: z.object({
    verdict: z.enum(['allow', 'ask', 'deny']),
    rule: z.string(),
    reason: z.string(),
    inspect: z.string().optional(),
    suggestion: z.string().optional(),
    via: z.unknown().optional(),
    credential: z.unknown().optional(),
  }),
  host: z.string().refine((host) => parseHost(host) === host),
  port: z.int().min(1).max(65_535).optional(),
  method: z.string().regex(METHOD).optional(),
  path: z.string().optional(),
  repeats: z.int().positive().default(1),
  /** What a review tried is nobody's need. */
  review: z.never().optional(),
});

interface Line extends Pick<Rule, 'verdict' | 'host' | 'ports' | 'methods'> {
  reached: boolean;
  times: number;
  /** Unset when a path was seen that no pattern can match. */
  patterns?: Set<string>;
  /** Keys that the rule in force had. Another policy's may differ, so they are named and not copied. */
  had: Set<string>;
}

/** The narrowest one pattern that matches all that these do. */
function commonPattern(patterns: string[]): string {
  const [first = [], ...others] = patterns.map((pattern) => pattern.split('/'));
  const differs = first.findIndex(
    (segment, index) => segment === '**' || others.some((other) => other[index] !== segment),
  );
  return [...first.slice(0, differs), '**'].join('/');
}

function widen(patterns: Set<string>, path: string): Set<string> | undefined {
  // The log cuts a long path short, with a character that is no byte.
  const pattern = /[^\0-\xff]/.test(path) ? `${patternFor(path.slice(0, path.lastIndexOf('/')))}/**` : patternFor(path);
  if ('problem' in readPattern(pattern)) return undefined;
  const all = [...patterns.add(pattern)];
  return all.length > MAX_PATHS || (all.length > 1 && all.some((one) => one.endsWith('**')))
    ? new Set([commonPattern(all)])
    : patterns;
}

/** Rules for what sandboxes tried, gathered in bounded memory from any number of entries. */
export class Draft {
  readonly #lines = new Map<string, Line>();
  readonly #leftOut = new Set<string>();
  #isCut = false;

  get isEmpty(): boolean {
    return this.#lines.size + this.#leftOut.size === 0;
  }

  add(reached: boolean, details: unknown): void {
    const attempt = attemptSchema.safeParse(details).data;
    if (!attempt) return;
    const { decision, host, port, method, path = '/', repeats } = attempt;
    // A lookup reaches nothing, and the requests of a connection that is read have entries of their own.
    if (reached && (!port || (!method && decision.inspect === 'always'))) return;
    const preset = reached && /^preset:[a-z]+$/.test(decision.rule) ? decision.rule : undefined;
    const isDraftable = reached ? spaceOf(host) !== 'sealed' : decision.rule === 'unmatched' && decision.suggestion;
    if (!isDraftable) {
      const where = formatEndpoint({ host: host as Host, port: port ?? 0 }, 0);
      if (this.#leftOut.size < MAX_LEFT_OUT) this.#leftOut.add(`${where}: ${shown(decision.reason)}`);
      else this.#isCut = true;
      return;
    }

    const verdict = decision.verdict === 'ask' && !preset ? 'ask' : 'allow';
    const key = JSON.stringify(preset ?? [host, port, method, verdict, reached]);
    if (this.#lines.size >= MAX_DRAFTED && !this.#lines.has(key)) {
      this.#isCut = true;
      return;
    }
    const line = entryOf(
      this.#lines,
      key,
      (): Line => ({
        verdict,
        host: preset ?? host,
        ...(!preset && port && { ports: [[port, port]] }),
        ...(!preset && method && { methods: [method], patterns: new Set() }),
        reached,
        times: 0,
        had: new Set(),
      }),
    );
    line.times += repeats;
    line.patterns &&= widen(line.patterns, path);
    for (const term of ['credential', 'via'] as const) if (decision[term] && !preset) line.had.add(term);
  }

  /** A whole config file. */
  toYaml(): string {
    const lines = [...this.#lines].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, line]) => line);
    // A lookup that was denied tells no port, so anything else about that host says more.
    const known = new Set(lines.filter(({ ports }) => ports).map(({ host }) => host));
    const rules = (reached: boolean): string[] =>
      lines.filter((line) => line.reached === reached && (line.ports || !known.has(line.host))).map(lineText);
    const under = (heading: string, items: string[]): string[] => (items.length > 0 ? [`# ${heading}`, ...items] : []);
    const body = [
      ...under('Reached', rules(true)),
      ...under('Denied. A hijacked agent is denied too: keep only what the work needs.', rules(false)),
      ...under(
        'Denied, and not drafted',
        [...this.#leftOut].map((text) => `#   ${text}`),
      ),
      ...(this.#isCut ? ['# There was more than one draft holds. Ask about a shorter time, or one sandbox.'] : []),
    ];
    return ['policies:', '  suggested:', '    network:', ...body.map((line) => `      ${line}`), ''].join('\n');
  }
}

function lineText({ verdict, host, ports, methods, patterns, times, had }: Line): string {
  const notes = [times === 1 ? 'once' : `${times} times`, ...[...had].map((term) => `add its ${term} again`)];
  return `${ruleLine({ verdict, host, ports, methods, paths: patterns && [...patterns].sort() })}  # ${notes.join('; ')}`;
}
