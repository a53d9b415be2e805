// As much of E2B's API as creating a sandbox and running a command need. It checks nothing and records nothing.
import { readFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { GUEST_USER } from '../../src/core/host-paths.ts';
import { ENVIRONMENT } from '../image.ts';
import { changeRoot, Spawner } from './process.ffi.ts';

const FRAME_HEADER_BYTES = 5;
const LAST_FRAME = 2;
const CREATED = JSON.stringify({
  sandboxID: 'baseline',
  templateID: 'base',
  clientID: 'floor',
  envdVersion: '0.6.13',
  envdAccessToken: 'none',
});

/** `json` is ASCII. */
function frame(json: string, flags = 0): Buffer {
  const bytes = Buffer.allocUnsafe(FRAME_HEADER_BYTES + json.length);
  bytes.writeUInt8(flags);
  bytes.writeUInt32BE(json.length, 1);
  bytes.write(json, FRAME_HEADER_BYTES, 'latin1');
  return bytes;
}

async function runCommand(spawner: Spawner, body: Buffer, response: ServerResponse): Promise<void> {
  const request = JSON.parse(body.toString('utf8', FRAME_HEADER_BYTES)) as { process: { cmd: string; args: string[] } };
  const { pid, outputs, exitCode } = spawner.spawn(request.process.cmd, request.process.args, ENVIRONMENT);
  response.writeHead(200, { 'Content-Type': 'application/connect+json' });
  response.write(frame(`{"event":{"start":{"pid":${pid}}}}`));
  const drained = Object.entries(outputs).map(([name, stream]) => {
    response.on('drain', () => stream.resume());
    stream.on('data', (bytes: Buffer) => {
      if (!response.write(frame(`{"event":{"data":{"${name}":"${bytes.toString('base64')}"}}}`))) stream.pause();
    });
    return new Promise((resolve) => stream.on('end', resolve));
  });
  const [code] = await Promise.all([exitCode, ...drained]);
  const end = JSON.stringify({ event: { end: { exitCode: code, exited: true, status: `exit status ${code}` } } });
  response.end(Buffer.concat([frame(end), frame('{}', LAST_FRAME)]));
}

function answer(spawner: Spawner, { method, url }: IncomingMessage, body: Buffer, response: ServerResponse): void {
  if (url === '/process.Process/Start') void runCommand(spawner, body, response);
  else if (url === '/v2/sandboxes') {
    response.writeHead(201, { 'Content-Type': 'application/json', 'Content-Length': CREATED.length }).end(CREATED);
  } else response.writeHead(method === 'DELETE' ? 204 : 404).end();
}

/** Done once, so that a command costs one spawn and no more. */
function becomeGuestUser(root: string): void {
  const { name, uid, gid, home } = GUEST_USER;
  changeRoot(root);
  process.chdir(home);
  const groups = readFileSync('/etc/group', 'utf8')
    .split('\n')
    .map((line) => line.split(':'))
    .filter((fields) => fields[3]?.split(',').includes(name));
  process.setgroups?.([gid, ...groups.map((fields) => Number(fields[2]))]);
  process.setgid?.(gid);
  process.setuid?.(uid);
}

const spawner = new Spawner();
becomeGuestUser(process.argv[2] as string);
const server = createServer({ keepAliveTimeout: 620_000 }, (request, response) => {
  const chunks: Buffer[] = [];
  request.on('data', (chunk: Buffer) => chunks.push(chunk));
  request.on('end', () => answer(spawner, request, Buffer.concat(chunks), response));
});
server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }, () => console.log((server.address() as AddressInfo).port));
process.stdin.on('end', () => process.exit()).resume();
