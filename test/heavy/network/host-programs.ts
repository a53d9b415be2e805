import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename } from 'node:path';
import { afterAll, expect } from 'vitest';
import { run, STOCKADE, until } from '../../support/server.ts';

/** The image's C library is as new as the host's, and goes with the image's loader. */
const LIBC = /\/lib(c|m|dl|rt|pthread|resolv)\.so/;

/** Copies a program of the host's into a sandbox, which has no registry to install it from here. */
export async function lend(server, sandbox, program) {
  const linked = execFileSync('ldd', [program], { encoding: 'utf8' }).match(/(?<==> )\/\S+/g);
  const libraries = linked.filter((path) => !LIBC.test(path));
  const archive = ['--dereference', '--hard-dereference', '--transform=s,.*-linux-gnu.*/,opt/lent/,'];
  const script = `tar -c "$@" | "$STOCKADE" exec --user root ${sandbox.sandboxId} -- tar -x -C /`;
  const env = { ...server.env, STOCKADE };
  const copied = await run('bash', ['-o', 'pipefail', '-c', script, '-', ...archive, program, ...libraries], { env });
  expect(copied.status, copied.stderr).toBe(0);
  const launcher = `/usr/local/bin/${basename(program)}`;
  await sandbox.files.write(launcher, `#!/bin/sh\nLD_LIBRARY_PATH=/opt/lent exec ${program} "$@"\n`);
  await sandbox.commands.run(`chmod +x ${launcher}`);
}

/** A server of the host's, with a directory that `user` owns. It runs from `start` until the test file ends. */
export function useDaemon(user, stopSignal = 'SIGTERM') {
  const dir = mkdtempSync(`${tmpdir()}/stockade-test-`);
  chmodSync(dir, 0o755);
  const asUser = ['--pdeathsig=KILL', `--reuid=${user}`, `--regid=${user}`, '--init-groups'];
  let child;
  let ended;
  afterAll(async () => {
    child?.kill(stopSignal);
    await ended;
    rmSync(dir, { recursive: true });
  });
  const daemon = {
    dir,
    /** All that it has printed. */
    log: '',
    run(...command) {
      execFileSync('chown', ['-R', user, dir]);
      return execFileSync('setpriv', [...asUser, ...command], { cwd: dir, encoding: 'utf8', stdio: 'pipe' });
    },
    async start(command, readyText) {
      execFileSync('chown', ['-R', user, dir]);
      child = spawn('setpriv', [...asUser, ...command], { cwd: dir, stdio: ['ignore', 'ignore', 'pipe'] });
      ended = once(child, 'exit');
      child.stderr.on('data', (text) => (daemon.log += text));
      await until(() => daemon.log.includes(readyText) || child.exitCode !== null, command[0], 60_000);
      expect(daemon.log).toContain(readyText);
    },
  };
  return daemon;
}
