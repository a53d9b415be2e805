import { readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname } from 'node:path';

/** Runs in the sandbox: a web app on 3000 and 3001, a scripted server on 4000, and a plain TCP one on 5000. */
function app() {
  const [http, net, crypto, { WebSocketServer }] = ['http', 'net', 'crypto', './ws'].map(require);
  const state = { seen: [], sent: 0, open: 0 };
  const serve = async (request, response) => {
    const { method, url, headers, socket } = request;
    const { pathname, searchParams } = new URL(url, 'http://app');
    if (pathname === '/state') return response.end(JSON.stringify(state));
    state.seen.push(url);
    if (pathname === '/events') return response.write('first');
    if (pathname === '/deaf') return;
    if (pathname === '/duplex') return request.pipe(response);
    if (pathname === '/endless') {
      const more = () => (state.sent += 65536) && response.write(Buffer.alloc(65536), (error) => error || more());
      return more();
    }
    const hash = crypto.createHash('sha256');
    let bytes = 0;
    for await (const chunk of request) bytes += hash.update(chunk) && chunk.length;
    response.writeHead(200, ['Content-Type', 'text/html', ...[...searchParams].flat()]);
    response.end(JSON.stringify({ method, url, headers, bytes, sha256: hash.digest('hex'), peer: socket.remotePort }));
  };
  for (const [port, host] of [
    [3000, '127.0.0.1'],
    [3001, '::1'],
  ]) {
    const server = http.createServer(serve).listen(port, host);
    new WebSocketServer({ server }).on('connection', (socket, { url }) => {
      state.seen.push(url);
      socket.on('error', () => {}).on('message', (text) => socket.send(`echo ${text}`));
    });
  }
  // It says what the path holds in hex, where `|` stands for 100 KB. With `?hold` it then stays silent.
  net
    .createServer((socket) => {
      state.open++;
      socket.on('error', () => {}).on('close', () => state.open--);
      socket.once('data', (bytes) => {
        const [, hex, hold] = / \/(\w*)(\?hold)?/.exec(bytes);
        const reply = Buffer.from(hex, 'hex').toString('latin1').replace('|', 'x'.repeat(100_000));
        socket[hold ? 'write' : 'end'](reply, 'latin1');
      });
    })
    .listen(4000);
  net
    .createServer({ allowHalfOpen: true }, (socket) => {
      let bytes = 0;
      socket
        .on('error', () => {})
        .on('data', (chunk) => (bytes += chunk.length))
        .on('end', () => socket.end(`got ${bytes}`));
      socket.write('hello ');
    })
    .listen(5000);
}

export async function startApp(sandbox) {
  const ws = dirname(createRequire(import.meta.url).resolve('ws/package.json'));
  const names = ['index.js', ...readdirSync(`${ws}/lib`).map((name) => `lib/${name}`)];
  await sandbox.files.write([
    ...names.map((name) => ({ path: `ws/${name}`, data: readFileSync(`${ws}/${name}`, 'utf8') })),
    { path: 'app.js', data: `(${app})()` },
  ]);
  await sandbox.commands.run(
    'node app.js >log 2>&1 & until (: </dev/tcp/127.0.0.1/5000) 2>/dev/null; do sleep 0.05; done',
  );
  return sandbox;
}
