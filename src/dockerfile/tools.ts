import { StockadeError } from '../core/errors.ts';
import { GUEST_BUNDLE } from '../core/host-paths.ts';
import type { Plan, Step } from './plan.ts';

const PYTHON = ['python3', 'python-is-python3'];
const GCC = ['gcc', 'libc6-dev'];

/** Tools whose Debian package has another name, or is of little use alone. */
export const TOOL_PACKAGES = new Map(
  Object.entries({
    python: PYTHON,
    pip: [...PYTHON, 'python3-pip', 'python3-venv'],
    node: ['nodejs'],
    gcc: GCC,
    go: ['golang-go'],
    rust: ['rustc', 'cargo', ...GCC],
    java: ['default-jre-headless'],
    php: ['php-cli'],
    ssh: ['openssh-client'],
    sqlite: ['sqlite3'],
    psql: ['postgresql-client'],
    rg: ['ripgrep'],
    ip: ['iproute2'],
    ss: ['iproute2'],
    xz: ['xz-utils'],
  }),
);

const MAX_TOOLS = 200;
/** Debian's rule, less a final `-`, which apt reads as "remove". */
const PACKAGE_NAME = /^[a-z0-9][a-z0-9+.-]{0,98}[a-z0-9+]$/;
const UNDER = '/tmp/minimal-packages';
const GATHERED = '/tmp/gathered';

function toolNames(tools: string[]): string[] {
  const names = [...new Set(tools.flatMap((list) => list.toLowerCase().match(/[^\s,]+/g) ?? []))].sort();
  const refuse = (message: string): never => {
    throw new StockadeError('invalid_argument', message, {
      hint: `Name Debian packages, with no version, or any of ${[...TOOL_PACKAGES.keys()].join(', ')}.`,
    });
  };
  if (names.length === 0) refuse('--tools names no tool');
  if (names.length > MAX_TOOLS) refuse(`--tools names ${names.length} tools, and the most is ${MAX_TOOLS}`);
  const bad = names.find((name) => !PACKAGE_NAME.test(name));
  return bad === undefined ? names : refuse(`${JSON.stringify(bad.slice(0, 100))} cannot be the name of a tool`);
}

function copyFrom(index: number, path: string, destination: string, label: string): Step {
  return {
    type: 'copy',
    from: { type: 'source', source: { type: 'stage', index }, paths: [path] },
    destination,
    label,
  };
}

/** `minimal` and the tools. Each of `tools` may be a list. Order and repeats change nothing, so the cache serves them. */
export function toolsPlan(tools: string[]): Plan {
  const names = toolNames(tools);
  const packages = [...new Set(names.flatMap((name) => TOOL_PACKAGES.get(name) ?? name))].sort();
  const run = (...args: string[]) =>
    ({
      type: 'run',
      user: 'root',
      command: ['node', `${GUEST_BUNDLE}/gather.cjs`, ...args, ...packages],
    }) satisfies Partial<Step>;
  return {
    stages: [
      { label: 'FROM minimal', source: { type: 'template', reference: 'minimal' }, steps: [] },
      {
        label: 'FROM base',
        source: { type: 'template', reference: 'base' },
        steps: [
          { ...run('install'), label: `Install what base lacks of ${names.join(', ')}` },
          copyFrom(0, '/var/lib/dpkg/status', UNDER, 'Read what minimal has'),
          // With no network, no setting of the build's own is among the files.
          { ...run('gather', UNDER, GATHERED), network: 'none', label: `Gather ${names.join(', ')}` },
        ],
      },
      {
        label: 'FROM minimal',
        source: { type: 'stage', index: 0 },
        steps: [copyFrom(1, GATHERED, '/', 'Add them to minimal')],
      },
    ],
  };
}
