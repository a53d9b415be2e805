import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from 'vitest';
import { useServer } from './support/fixtures.ts';
import { FINGERPRINT, repositoryOf } from './support/repositories.ts';
import { scratchDirectory } from './support/scratch.ts';
import { STOCKADE, until } from './support/server.ts';
import { terminalSession } from './support/session.ts';

const KEY = 'sk-ant-made-up-by-the-test';
const PROJECT = 'echo 1 >a; mkdir src; echo 1 >src/b; echo .env >.gitignore; commit one; echo SECRET >.env';
const server = useServer({
  config: `pools: []
providers: { local: { api: anthropic, url: "http://127.0.0.1:9" } }
policies:
  local: { models: { allow: ["local/*"] } }
  keyless: { models: { allow: ["anthropic/*"] } }`,
});

/** It runs its prompt as a script. Once it has a conversation, it runs that instead. */
const STAND_IN = `#!/bin/bash
case " $* " in
*" --continue "*) exec bash -e ~/.claude/projects/talk.jsonl ;;
*" -- "*) exec bash -ec "\${!#}" ;;
*) echo "ready on $(tty)"; read -r line; eval "$line" ;;
esac
`;

beforeAll(async () => {
  const context = `${server.home}/stand-in`;
  mkdirSync(context);
  writeFileSync(`${context}/claude`, STAND_IN, { mode: 0o755 });
  writeFileSync(`${context}/Dockerfile`, 'FROM base\nCOPY claude /usr/local/bin/');
  expect((await server.cli(['build', '-t', 'stand-in', context])).stderr).toContain('built');
});

const RUN = ['agent', 'run', 'claude', '--template', 'stand-in'];
const cli = (cwd, args, options) => server.cli(args, { cwd, env: { ANTHROPIC_API_KEY: KEY }, ...options });
const agent = (cwd, script, ...options) => cli(cwd, [...RUN, '--repo', '.', ...options, '--', script]);
const sessions = async () => (await server.api('GET', '/stockade/v1/sessions')).body;

describe('a coding agent', () => {
  test('works on a copy, and its work comes back as a diff and a branch', async () => {
    const { root, sh } = repositoryOf(`${PROJECT}; echo mine >>a`);
    const before = sh(FINGERPRINT);
    const run = await agent(
      `${root}/src`,
      `pwd; ls -A ..; env | grep -c ${KEY.slice(0, -1)}[t] || true; echo 2 >b; git commit -qm 'Change b' b; echo 3 >c`,
      '--budget',
      '5',
    );
    expect(run.stdout, run.stderr).toBe('/home/user/repo/src\n.git\n.gitignore\na\nsrc\n0\n');
    const [{ id, budget, metadata }] = await sessions();
    expect(run.stderr).toContain(`stockade apply ${id}`);
    expect(budget).toEqual({ usd: 5 });
    expect(JSON.stringify(metadata)).not.toContain(root);

    const { stdout } = await cli(root, ['diff']);
    expect(stdout).toMatch(/^Commits:\n {2}\w+ Change b\n\ndiff --git a\/src\/b .*-1\n\+2\n.*\+3\n$/s);
    expect(stdout).not.toContain('mine');
    expect((await cli('/', ['diff', id, '--stat', '--squash', '--repo', root])).stdout).toMatch(
      /^ src\/b \| 2 \+-\n src\/c \| 1 \+\n/,
    );

    expect(await cli(root, ['apply'])).toMatchObject({
      status: 0,
      stdout: `stockade/${id}\n`,
      stderr: expect.stringContaining('you had not committed are in it too'),
    });
    expect(sh(`git log -1 --format='%an: %s' stockade/${id}~; git show stockade/${id}:src/c`)).toBe(
      'Claude Code: Change b\n3',
    );
    expect((await cli(root, ['apply', '--branch', 'main'])).stderr).toContain('The branch main exists');
    expect(sh(FINGERPRINT)).toBe(before);
    expect((await cli(repositoryOf('echo 2 >z; commit z').root, ['diff', id])).stderr).toContain('lacks the commit');
  });

  test('leaves its work behind after a timeout, with its .git gone', async () => {
    const { root, sh } = repositoryOf(PROJECT);
    expect((await agent(root, 'echo 2 >a; rm -rf .git; sleep 600', '--timeout', '2s')).status).toBe(124);
    expect((await cli(root, ['apply', '--branch', 'late'])).stderr).toContain('.git is past use');
    expect(sh('git diff --name-only main late; git show late:a')).toBe('a\n2');
  });

  test('starts again if it dies before it has a conversation, and continues it afterwards', async () => {
    const { root } = repositoryOf(PROJECT);
    const script = `echo started >>log; [ $(wc -l <log) = 1 ] || { mkdir ~/.claude/projects; echo 'echo continued >>log' >~/.claude/projects/talk.jsonl; }; kill -9 $$`;
    expect((await agent(root, script)).status).toBe(0);
    expect((await cli(root, ['diff'])).stdout).toContain('+started\n+started\n+continued\n');
  });

  test('can be looked at while it runs, and cannot speak to the terminal or run a driver through its diff', async () => {
    const { root, sh } = repositoryOf(PROJECT);
    const script = `printf 'x\\e]52;c;eA==\\a\\r\\tend\\n' >$'e\\e[2J'; echo '* diff=x' >.gitattributes; git add -A; git commit -qm $'\\e[2J'; sleep 600`;
    const id = (await agent(root, script, '--detach')).stdout.trim();
    sh(
      `echo '* diff=x' >.git/info/attributes; for key in diff.x.textconv diff.external; do git config $key 'touch ${root}.ran;:'; git config -f ${server.home}/.gitconfig $key 'touch ${root}.ran;:'; done`,
    );
    const { stdout, stderr } = await until(async () => {
      const result = await cli(root, ['diff']);
      return result.stdout.includes('Commits') && result;
    }, 'the commit');
    expect(stderr).toContain('has not ended');
    expect(stdout).toContain('+x\\u001b]52;c;eA==\\u0007\\u000d\tend\n');
    expect(stdout).not.toContain('\x1b');
    await cli(root, ['agent', 'stop', id]);
    writeFileSync(`${root}.patch`, (await cli(root, ['diff', '--patch'])).stdout);
    expect(sh(`git apply ${root}.patch; cat e*`)).toBe('x\x1b]52;c;eA==\x07\r\tend');
    expect(existsSync(`${root}.ran`)).toBe(false);
    const terminal = terminalSession(`cd ${root}; ${STOCKADE} diff --patch`, server.env);
    expect(await terminal.status).toBe(125);
  });

  test('is interactive with no prompt on a terminal, and takes one from stdin otherwise', async () => {
    const { root } = repositoryOf(PROJECT);
    const terminal = terminalSession(`cd ${root}; ${STOCKADE} ${RUN.join(' ')} --repo .`, {
      ...server.env,
      ANTHROPIC_API_KEY: KEY,
    });
    await terminal.shows('ready on /dev/pts/');
    terminal.type('exit 0\r');
    expect(await terminal.status).toBe(0);
    expect(await cli(root, ['apply'])).toMatchObject({ status: 1, stdout: '' });
    const local = [...RUN, '--policy', 'local', '--model', 'local/small'];
    expect((await cli(root, local, { input: 'echo $ANTHROPIC_MODEL $PWD\r\n', env: {} })).stdout).toBe(
      'local/small /home/user\n',
    );
    expect((await cli(root, ['diff', (await sessions())[0].id])).stderr).toContain('not started with --repo');
  });

  test('is refused, with the fix, before any session is made', async () => {
    const empty = scratchDirectory();
    const count = (await sessions()).length;
    for (const [args, message, env = { ANTHROPIC_API_KEY: KEY }] of [
      [[...RUN, 'hi'], 'Set ANTHROPIC_API_KEY', {}],
      [[...RUN, '--policy', 'keyless', 'hi'], 'Set ANTHROPIC_API_KEY', {}],
      [['agent', 'run', 'codex', 'hi'], 'Set OPENAI_API_KEY'],
      [[...RUN, '-e', 'ANTHROPIC_API_KEY', 'hi'], 'inside the sandbox'],
      [[...RUN, '--policy', 'local', 'hi'], '--model local/NAME'],
      [[...RUN, 'hi', '--budget', '5'], '--budget comes after the prompt'],
      [RUN, 'There is no prompt'],
      [[...RUN, '--repo', '.', 'hi'], 'use --copy'],
      [['agent', 'run', 'claude', '--agent-version', '1;id', 'hi'], 'Expected a version'],
      [['agent', 'run', 'claude', '--template', 'base', 'hi'], 'there is no claude'],
      [['agent', 'run', '--repo', '.', '--', 'claude'], 'are for "agent run claude"'],
      [['diff', '--repo', repositoryOf('true').root], 'No session was started in'],
    ])
      expect(await cli(empty, args, { env })).toMatchObject({ status: 125, stderr: expect.stringContaining(message) });
    expect(await sessions()).toHaveLength(count);
  });
});
