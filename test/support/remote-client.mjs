// A user's program on another machine.
import { once } from 'node:events';
import { Sandbox } from 'e2b';
import WebSocket from 'ws';
import { startApp } from './preview-app.mjs';

const sandbox = await Sandbox.create();
const seen = { command: (await sandbox.commands.run('echo $((6 * 7))')).stdout };
await sandbox.files.write('big', 'x'.repeat(3_000_000));
seen.file = (await sandbox.files.read('big')).length;
const signed = await sandbox.downloadUrl('big');
seen.signedUrl = [new URL(signed).origin, (await fetch(signed)).status];

await startApp(sandbox);
const url = `https://${sandbox.getHost(3000)}`;
const headers = { 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken };
seen.preview = [(await fetch(url)).status, (await fetch(url, { headers })).status];
seen.upload = (await (await fetch(url, { headers, method: 'POST', body: Buffer.alloc(3_000_000) })).json()).bytes;
const events = (await fetch(`${url}/events`, { headers })).body.getReader();
seen.stream = Buffer.from((await events.read()).value).toString();
const socket = new WebSocket(url, { headers }).on('open', () => socket.send('hi'));
seen.socket = String((await once(socket, 'message'))[0]);
socket.terminate();
await events.cancel();

// With no sandbox URL, the SDK calls the sandbox by its own host.
delete process.env.E2B_SANDBOX_URL;
seen.byHost = (await (await Sandbox.connect(sandbox.sandboxId)).commands.run('echo 7')).stdout;
await sandbox.kill();
console.log(JSON.stringify(seen));
process.exit();
