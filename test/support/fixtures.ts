import { readdirSync, readFileSync } from 'node:fs';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { TestServer } from './server.ts';

/** A server for the enclosing suite. It has started by the time that any test runs. */
export function useServer(options) {
  const server = new TestServer(options);
  beforeAll(() => server.start());
  afterAll(() => server.destroy());
  return server;
}

/** A server for one test. */
export async function ownServer(options) {
  const server = await TestServer.start(options);
  onTestFinished(() => server.destroy(), 60_000);
  return server;
}

/** A sandbox for one test. */
export async function sandboxOn(server, options) {
  const sandbox = await server.create(options);
  onTestFinished(() => sandbox.kill().catch(() => {}));
  return sandbox;
}

export async function output(sandbox, command, options) {
  return (await sandbox.commands.run(command, options)).stdout;
}

export async function slotOf(sandbox) {
  return /slots\/(\w+)/.exec(await sandbox.files.read('/proc/mounts'))[1];
}

/** A unary call of the protocol that the SDKs speak to a sandbox. */
export function rpc(server, sandbox, method, body, headers) {
  const sandboxHeaders = { 'E2b-Sandbox-Id': sandbox.sandboxId, 'X-Access-Token': sandbox.envdAccessToken };
  return server.api('POST', `/${method}`, { key: null, body, headers: { ...sandboxHeaders, ...headers } });
}

export async function auditOf(server, query = '') {
  return (await server.api('GET', `/stockade/v1/audit?limit=1000&${query}`)).body;
}

export function statusField(pid, name) {
  return new RegExp(`^${name}:\\s*(.*)$`, 'm').exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1];
}

export const residentBytes = (pid) => Number.parseInt(statusField(pid, 'VmRSS'), 10) * 1024;

/** Reads a file of each process on the host. One that ends meanwhile is left out. */
export function ofEachProcess(file) {
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .flatMap((pid) => {
      try {
        return [{ pid: Number(pid), text: readFileSync(`/proc/${pid}/${file}`, 'utf8') }];
      } catch {
        return [];
      }
    });
}

/** The host's pids of all that runs in a server's sandboxes. */
export function guestPids(server) {
  return ofEachProcess('cgroup')
    .filter(({ text }) => text.includes(`/stockade/${server.instance}/`))
    .map(({ pid }) => pid);
}
