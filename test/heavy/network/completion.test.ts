import { spawn } from 'node:child_process';
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { run, STOCKADE, until } from '../../support/server.ts';

const home = mkdtempSync(`${tmpdir()}/stockade-completion-`);
symlinkSync(STOCKADE, `${home}/stockade`);
writeFileSync(`${home}/job-one.py`, '');
afterAll(() => rmSync(home, { recursive: true }));

const env = { PATH: process.env.PATH, HOME: home, TERM: 'xterm' };

const LINES = [
  ['./stockade volu', 'volumes'],
  ['./stockade volumes cre', 'create'],
  ['./stockade run --policy strict --memo', '--memory'],
  ['./stockade sbom mini', 'minimal'],
  ['./stockade run --copy job-', 'job-one.py'],
] as const;

test.each([
  ['bash', 'bash --norc', 'source <(./stockade completion bash)'],
  ['zsh', 'zsh -f', 'autoload -U compinit && compinit -u && source <(./stockade completion zsh)'],
])('in %s, Tab completes commands, options, choices and files', async (_, shell, load) => {
  const terminal = spawn('script', ['--quiet', '--command', shell, '/dev/null'], { cwd: home, env });
  onTestFinished(() => void terminal.kill('SIGKILL'));
  let shown = '';
  terminal.stdout.on('data', (text) => (shown += text));
  const type = (keys: string, answer: RegExp) => {
    shown = '';
    terminal.stdin.write(keys);
    return until(() => answer.exec(shown)?.[1], `${shell} to answer ${keys}`);
  };
  await type(`${load}; echo $((6 * 7))!\r`, /(42!)/);
  for (const [line, word] of LINES) {
    // Ctrl-A goes to the start of the line, so that it is printed and not run.
    const completed = await type(`${line}\t\x01printf '<%s>' \r`, /(<\.\/stockade>\S*>)/);
    expect(completed.split('><').at(-1)).toBe(`${word}>`);
  }
});

test.each(LINES)('in fish, "%s" is completed', async (line, word) => {
  const script = `./stockade completion fish | source; complete --do-complete '${line}'`;
  const { stdout, stderr } = await run('fish', ['--no-config', '--command', script], { cwd: home, env });
  expect(stdout.split(/[\t\n]/)[0], stderr).toBe(word);
});
