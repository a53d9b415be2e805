import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { output, ownServer } from './support/fixtures.ts';
import { blocksIn, filesIn, PAGES, parsePage, ROOT, read } from './support/manual.ts';
import { callsIn, refusalOf } from './support/manual-commands.ts';
import { run, STOCKADE, TestServer } from './support/server.ts';

test("the README's program runs as the README says, under the manual's config", async () => {
  expect(read('README.md')).toContain(read('examples/hello.mjs'));
  expect(read('docs/configuration.md')).toContain(read('examples/stockade.yaml'));
  const server = await ownServer({ config: read('examples/stockade.yaml') });
  const script = `eval "$('${STOCKADE}' env)" && node examples/hello.mjs`;
  expect(await run('sh', ['-c', script], { cwd: ROOT, env: { HOME: server.home } })).toEqual({
    status: 0,
    stdout: '42\n\n',
    stderr: '',
  });
  expect(await output(await server.create(), 'find /sys/fs/cgroup -name pids.max | xargs cat')).toBe('512\n');
});

describe('under the built-in policies', () => {
  let server;
  beforeAll(async () => {
    server = await TestServer.start();
  });
  afterAll(() => server?.destroy());

  // A block with no import is an excerpt.
  const programs = blocksIn('js', 'javascript').filter(({ text }) => /^import .*['"]/m.test(text));
  test.each(programs)('the program at $at runs', async ({ at, text }) => {
    const options = { cwd: ROOT, env: server.env, input: text };
    const { status, stderr } = await run('timeout', ['60', 'node', '--input-type=module'], options);
    const advice = 'If it needs more than "base" and the checkout\'s packages, open it with "```js no-run"';
    expect(status, `${at} failed. ${advice}.\n${stderr}`).toBe(0);
  });
});

function refusalsIn({ at, text }, options) {
  return callsIn(text).flatMap((args) => {
    const refusal = refusalOf(args, options);
    return refusal ? `${at}: stockade ${args.join(' ')}: ${refusal}` : [];
  });
}

test('the CLI takes each command that the manual shows', () => {
  const sessions = blocksIn('console').map(({ at, text }) => ({
    at,
    text: text.match(/(?<=^\$ ).*/gm)?.join('\n') ?? '',
  }));
  const blocks = [...blocksIn('sh', 'bash', 'shell'), ...sessions];
  expect(blocks.flatMap(({ text }) => callsIn(text)).length).toBeGreaterThan(100);
  const mentions = PAGES.flatMap(({ spans }) => spans).filter(({ text }) => /^\S*stockade [a-z]/.test(text));
  expect(
    [
      ...blocks.flatMap((block) => refusalsIn(block)),
      ...mentions.flatMap(({ at, text }) =>
        refusalsIn({ at, text: text.replace(/ […[<\\].*/, '') }, { isMention: true }),
      ),
    ],
    'Correct these. docs/reference/cli.md lists the commands and options',
  ).toEqual([]);
});

test.each([
  ['stockade lst', "unknown command 'lst'"],
  ['stockade keys revok <id>', 'too many arguments'],
  ['sudo ./stockade run --memory 1GiB \\\n  --polcy a -- ls', "unknown option '--polcy'"],
  ['eval "$(stockade env --bad)"  # stockade ls', "unknown option '--bad'"],
  ['cat a | stockade run --timeout soon -- cat >b', '--timeout'],
  ['docker exec -it stockade stockade pause [--files] <id>', "unknown option '--files'"],
  ['claude mcp add stockade -- /path/to/stockade mcp --bad', "unknown option '--bad'"],
])('a wrong command is found in %j', (text, refusal) => {
  expect(refusalsIn({ at: 'page', text })).toEqual([expect.stringContaining(refusal)]);
});

function brokenLinksOf({ path, links }) {
  return links.flatMap(({ at, target }) => {
    if (/^[a-z]+:/.test(target)) return [];
    const [file, anchor] = target.split('#');
    const to = file ? join(dirname(path), file) : path;
    if (!existsSync(`${ROOT}/${to}`)) return `${at}: there is no ${to}`;
    const anchors = PAGES.find((page) => page.path === to)?.anchors;
    if (!anchor || !anchors || anchors.includes(anchor)) return [];
    return `${at}: ${to} has no #${anchor}, but ${anchors.slice(0, 30).join(', ')}`;
  });
}

test('each link in the manual leads to a file and a heading', () => {
  expect(PAGES.flatMap(brokenLinksOf), 'Correct these links').toEqual([]);
  const wrong = parsePage('docs/new.md', '[a](cli.md#copying) `[b](b.md)`\n[c](cli.md#c)\n![`d`](d.png)');
  expect(brokenLinksOf(wrong)).toEqual([
    expect.stringContaining('docs/new.md:2: docs/cli.md has no #c,'),
    'docs/new.md:3: there is no docs/d.png',
  ]);
});

test('each example is named by a test', () => {
  const tests = filesIn('test', /^(?!.*node_modules).*\.test\.ts$/)
    .map(read)
    .join();
  const untested = filesIn('examples', /^[^/]+$/).filter((path) => !tests.includes(path));
  expect(untested, 'Add a test that runs each of these').toEqual([]);
});

test('each guarantee names a test that exists', () => {
  const rows = [...read('docs/guarantees.md').matchAll(/\| `([\w/.-]+\.ts)` \| (.*) \|$/gm)];
  expect(rows.length).toBeGreaterThan(40);
  for (const [, file, name] of rows) expect(read(`test/${file}`).includes(name), `${file}: ${name}`).toBe(true);
});
