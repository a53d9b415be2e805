import { GiB, KiB, MiB } from '../../src/core/units.ts';
import { type Call, open } from './call.ts';
import { type Bytes, bytesOf, readAtMost } from './streams.ts';

export const SHOWN_BYTES = 256 * KiB;
const MAX_LISTING_BYTES = 16 * MiB;
const MAX_DOWNLOAD_BYTES = GiB;

/** As E2B's protocol has it. */
export interface GuestEntry {
  name: string;
  path: string;
  type?: 'FILE_TYPE_FILE' | 'FILE_TYPE_DIRECTORY';
  size: string;
  permissions: string;
  owner: string;
  modifiedTime: string;
  symlinkTarget?: string;
}

export const isDirectory = ({ type }: GuestEntry): boolean => type === 'FILE_TYPE_DIRECTORY';

export const inSandbox = (sandbox: string, method: string, route: string, call: Call): Promise<Response> =>
  open(method, route, { ...call, headers: { 'E2b-Sandbox-Id': sandbox, ...call.headers } });

async function ask<T>(sandbox: string, method: string, path: string, signal: AbortSignal): Promise<T> {
  const { body } = await inSandbox(sandbox, 'POST', `/filesystem.Filesystem/${method}`, { json: { path }, signal });
  return JSON.parse(await (await readAtMost(body, MAX_LISTING_BYTES, 'List it in the terminal.')).text());
}

export async function stat(sandbox: string, path: string, signal: AbortSignal): Promise<GuestEntry> {
  return (await ask<{ entry: GuestEntry }>(sandbox, 'Stat', path, signal)).entry;
}

export async function list(sandbox: string, path: string, signal: AbortSignal): Promise<GuestEntry[]> {
  const { entries = [] } = await ask<{ entries?: GuestEntry[] }>(sandbox, 'ListDir', path, signal);
  return entries.sort((a, b) => Number(isDirectory(b)) - Number(isDirectory(a)) || (a.name < b.name ? -1 : 1));
}

export async function readStart(sandbox: string, path: string, signal: AbortSignal): Promise<Bytes> {
  const call = { query: { path }, headers: { Range: `bytes=0-${SHOWN_BYTES - 1}` }, signal };
  return bytesOf(await readAtMost((await inSandbox(sandbox, 'GET', '/files', call)).body, SHOWN_BYTES));
}

export async function download(sandbox: string, { name, path }: GuestEntry): Promise<void> {
  const { body } = await inSandbox(sandbox, 'GET', '/files', { query: { path } });
  const href = URL.createObjectURL(await readAtMost(body, MAX_DOWNLOAD_BYTES, 'Fetch it with "stockade cp".'));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

export async function upload(sandbox: string, path: string, body: Blob): Promise<void> {
  const headers = { 'Content-Type': 'application/octet-stream' };
  await inSandbox(sandbox, 'POST', '/files', { query: { path }, headers, body });
}
