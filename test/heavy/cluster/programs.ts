import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { PACKAGE_PATH } from '../../support/machine/machine.ts';
import { run, until } from '../../support/server.ts';

/** `install`, beside this file, puts these here. */
export const KUBERNETES = '/var/cache/stockade-test/kubernetes';
export const WEED = '/var/cache/stockade-test/seaweedfs/bin/weed';
export const IMAGE_ARCHIVE = '/var/cache/stockade-test/image.tar';
export const IMAGE = { repository: 'localhost/stockade', tag: 'test' };

/** Gives the output of a program, which must succeed. */
export async function succeeds([program, ...args], options) {
  const { status, stdout, stderr } = await run(program, args, options);
  if (status !== 0) throw new Error(`${basename(program)} ${args.join(' ')} ended with ${status}: ${stdout}${stderr}`);
  return stdout;
}

/** Runs a server in `dir`, until this process ends or undoes what it has deferred. */
export function startDaemon(dir, defer, command, via = []) {
  const name = basename(command[0]);
  const log = openSync(`${dir}/${name}.log`, 'w');
  const options = { cwd: dir, env: { PATH: PACKAGE_PATH, HOME: dir, TMPDIR: dir }, stdio: ['ignore', log, log] };
  const child = spawn('setpriv', ['--pdeathsig=KILL', ...via, ...command], options);
  closeSync(log);
  const exited = once(child, 'exit');
  defer(() => child.kill('SIGKILL') && exited);
  const waitUntil = (isUp) =>
    until(
      () => {
        if (child.exitCode === null) return isUp().catch(() => false);
        throw new Error(`${name} ended: ${readFileSync(`${dir}/${name}.log`, 'utf8').slice(-4000)}`);
      },
      name,
      120_000,
    );
  return { waitUntil };
}
