import type { Check, Guarantee } from './shapes.ts';

/**
 * The checks that bear on a promise of docs/guarantees.md. With `untried` they cover only a part of it, so they can fail it
 * and cannot pass it.
 */
export const COVERAGE: Record<string, { checks: string[]; untried?: string }> = {
  'Own namespaces': { checks: ['namespaces'] },
  'Root inside is nobody outside': { checks: ['identity'] },
  'No namespaces, mounts, `bpf`, `io_uring`, keyrings, `userfaultfd` or `perf_event_open`': {
    checks: ['system-calls'],
  },
  'Only ordinary sockets': { checks: ['sockets'] },
  'No network but loopback': { checks: ['devices', 'host-loopback'] },
  'Nothing of the host or a neighbour is visible': { checks: ['unseen'] },
  'The guest writes nothing that enforces it': { checks: ['controls'] },
  'Read-only is enforced from outside': { checks: ['read-only'], untried: 'mounting it anew' },
  '`strict` has no root': { checks: ['no-root'] },
  'The server is not root': { checks: ['server'] },
  'Memory, and the caller is told': { checks: ['memory'] },
  Processes: { checks: ['processes'] },
  Disk: { checks: ['disk'] },
  'Processor time': { checks: ['cpu'] },
  'Lifetime, with the server down too': { checks: ['deadline'], untried: 'with the server down' },
  'No rule, no way out': { checks: ['unlisted-host', 'unlisted-port', 'devices'] },
  'Reserved addresses beat wildcards': { checks: ['reserved'] },
  'SNI and destination agree': { checks: ['tls-name'] },
  'And so does `Host`': { checks: ['host-header'] },
  'No value is in a sandbox, a log or the data directory': {
    checks: ['secrets'],
    untried: 'the rest of its files, other logs and the data directory',
  },
  'Silence denies': { checks: ['held'], untried: 'waiting for a person' },
  "Every way in is recorded, and no variable's value": { checks: ['recorded'], untried: 'the other ways in' },
  'Edits, gaps and truncation are detected': { checks: ['chain'], untried: 'tampering with the log' },
};

/** The rows of the manual's tables. The promise comes first, and the test's file and name last. */
export function promisesIn(manual: string): Pick<Guarantee, 'section' | 'promise' | 'test'>[] {
  let section = '';
  return manual.split(/\r?\n/).flatMap((line) => {
    if (line.startsWith('## ')) section = line.slice(3).trim();
    const [, promise, file, name] = /^\| (.*?) \|(?:.*\|)? `([\w/.-]+\.ts)` \| (.*) \|\s*$/.exec(line) ?? [];
    return promise ? { section, promise, test: `${file}: ${name}` } : [];
  });
}

/** A promise has passed only if all that covers it was tried here, and passed. */
export function guaranteesOf(manual: string, checks: Check[]): Guarantee[] {
  return promisesIn(manual).map((row) => {
    const { checks: ids = [], untried = undefined } = Object.hasOwn(COVERAGE, row.promise)
      ? { ...COVERAGE[row.promise] }
      : {};
    const made = checks.filter(({ id }) => ids.includes(id));
    const failures = made.filter(({ status }) => status === 'failed');
    const told = (some: Check[]): string[] => some.map(({ found }) => `${found}.`);
    if (failures.length > 0) return { ...row, status: 'failed', evidence: told(failures).join(' ') };
    if (ids.length === 0) return { ...row, status: 'not-run', evidence: '' };
    if (made.length < ids.length)
      return { ...row, status: 'not-run', evidence: 'Its probe does not apply to this policy and tier.' };
    const isWhole = !untried && made.every(({ status }) => status === 'passed');
    const evidence = [...told(made), ...(untried ? [`Not tried: ${untried}.`] : [])].join(' ');
    return { ...row, status: isWhole ? 'passed' : 'not-run', evidence };
  });
}
