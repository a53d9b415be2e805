import { randomBytes } from 'node:crypto';
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { WebSocketServer } from 'ws';
import { useServer } from '../../support/fixtures.ts';
import { useAuthority, useUpstream } from '../../support/upstream.ts';

const SECRET = randomBytes(16).toString('hex');
const SCRIPTS = 200;
const FLAGS = [
  ...['gpu', 'quic', 'background-networking', 'component-update', 'sync'].map((name) => `--disable-${name}`),
  // Chromium's own sandbox needs user namespaces, which a guest may not make.
  ...['--headless', '--no-first-run', '--no-sandbox', '--user-data-dir=$(mktemp -d)'],
];

/** The DOM is printed when the page has loaded, and the image holds that off until the socket has been heard. */
const PAGE = `<!doctype html><body><script>let ran = 0</script>
${Array.from({ length: SCRIPTS }, (_, index) => `<script async src="/app/${index}.js"></script>`).join('')}
<img src="/app/held">
<script>
  const socket = new WebSocket('wss://app.test/app/socket');
  socket.onopen = () => socket.send('ping');
  socket.onmessage = ({ data }) => { document.body.append('heard ' + data + ';'); socket.close() };
  socket.onclose = () => fetch('/app/release');
  onload = () => document.body.append('ran ' + ran + ' over ' + performance.getEntries()[0].nextHopProtocol + ';');
</script>`;

let released;
let release;
function answer(response, { url }) {
  if (url === '/app/release') release();
  if (url === '/app/held') released.then(() => response.end());
  else if (url.endsWith('.js')) response.writeHead(200, { 'Content-Type': 'text/javascript' }).end('ran++');
  else response.writeHead(200, { 'Content-Type': 'text/html' }).end(url === '/app/' ? PAGE : 'ok');
}

const authority = useAuthority();
const site = await useUpstream({ answer, tls: authority.issue('app.test') });
const logins = [];
new WebSocketServer({ server: site.server }).on('connection', (socket, { headers }) => {
  logins.push(headers.authorization);
  socket.on('message', (text) => socket.send(`${text} pong`));
});

const server = useServer({
  config: `
pools: []
trust: [${authority.path}]
defaultPolicy: browser
policies:
  browser:
    network:
      - { allow: "app.test:443", paths: ["/app/**"], credential: { secret: app, as: bearer }, via: "${site.via}" }
`,
});

let sandbox;
beforeAll(async () => {
  expect(await server.cli(['secrets', 'set', 'app', '--host', 'app.test'], { input: SECRET })).toMatchObject({
    status: 0,
  });
  sandbox = await server.create({ template: 'browser', timeoutMs: 600_000 });
  await sandbox.commands.run('cd /etc/chromium/policies/managed && rm gate.json quiet.json', { user: 'root' });
});
beforeEach(() => {
  site.received.length = 0;
  released = new Promise((resolve) => (release = resolve));
});

async function load(url) {
  const { stdout, stderr } = await sandbox.commands
    .run(`/usr/lib/chromium/chromium ${FLAGS.join(' ')} --dump-dom ${url}`, { timeoutMs: 100_000 })
    .catch((error) => Promise.reject(new Error(error.result?.stderr ?? error.message)));
  return stdout + stderr;
}

describe("a Chromium with none of the image's settings", () => {
  test("trusts the gate's CA with no flag, and loads a page over HTTP/2 with its scripts and a WebSocket", async () => {
    const page = await load('https://app.test/app/');
    expect(page).toContain(`heard ping pong;ran ${SCRIPTS} over h2;`);
    expect(new Set(site.received.map(({ url }) => url).filter((url) => url.endsWith('.js'))).size).toBe(SCRIPTS);
    for (const request of site.received)
      expect(request).toMatchObject({ httpVersion: '2.0', headers: { authorization: `Bearer ${SECRET}` } });
    expect(logins).toEqual([`Bearer ${SECRET}`]);
  });

  test('shows why a page is denied, and the rule to add', async () => {
    const page = await load('https://app.test/admin');
    expect(page).toMatch(/GET https:\/\/app.test\/admin is denied by policy "browser".*paths: \["\/admin"\]/s);
    expect(site.received).toEqual([]);
  });
});
