import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readlinkSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, expect } from 'vitest';
import { run, STOCKADE, TestServer, until } from './server.ts';

/** A server that is given flags of its own. It must be reachable on 127.0.0.1 too. */
export class ServingServer extends TestServer {
  static use({ flags = [], ...options }) {
    const server = Object.assign(new ServingServer(options), { flags });
    beforeAll(() => server.start());
    afterAll(() => server.destroy());
    return server;
  }

  async start() {
    mkdirSync(this.home, { mode: 0o700, recursive: true });
    writeFileSync(this.configPath, this.config);
    const args = ['serve', '--data-dir', this.dataDir, '--config', this.configPath, ...this.flags];
    const env = { PATH: process.env.PATH, HOME: this.home, STOCKADE_API_KEY: this.key };
    this.log = '';
    this.process = spawn(STOCKADE, args, { env, stdio: ['ignore', 'ignore', 'pipe'] });
    this.exited = once(this.process, 'exit');
    this.process.stderr.on('data', (piece) => (this.log += piece));
    await until(() => this.log.includes('listening on') || this.process.exitCode !== null, 'the server', 120_000);
    expect(this.log).toContain('listening on');
    this.port = Number(/listening on \S+:(\d+)/.exec(this.log)[1]);
    this.url = `http://127.0.0.1:${this.port}`;
  }
}

/** A request to the server's port under any name, which `fetch` cannot make. */
export async function ask(server, host, path = '/', headers = {}, { body, ...options } = {}) {
  const sent = request({ host: '127.0.0.1', port: server.port, path, headers: { Host: host, ...headers }, ...options });
  const [response] = await once(sent.end(body), 'response');
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

/** Another machine: a network namespace whose one link leads to this one, where it finds every name. */
export function useNeighbour(authority) {
  const [here, address] = ['10.77.0.1', '10.77.0.2'];
  const forNode = {
    PATH: process.env.PATH,
    NODE_EXTRA_CA_CERTS: authority.path,
    NODE_OPTIONS: `--import ${new URL('one-address.mjs', import.meta.url)}`,
    ONE_ADDRESS: here,
  };
  let holder;
  const enter = (...command) => ['-t', String(holder.pid), '--net', ...command];
  beforeAll(async () => {
    holder = spawn('unshare', ['--net', 'cat']);
    await until(() => readlinkSync(`/proc/${holder.pid}/ns/net`) !== readlinkSync('/proc/self/ns/net'), 'a namespace');
    const up = (link, own) => `ip address add ${own}/30 dev ${link} && ip link set ${link} up`;
    execFileSync('sh', ['-c', `ip link add near type veth peer name far netns ${holder.pid} && ${up('near', here)}`]);
    execFileSync('nsenter', enter('sh', '-c', `ip link set lo up && ${up('far', address)}`));
  });
  afterAll(() => {
    execFileSync('ip', ['link', 'delete', 'near']);
    holder.kill();
  });
  return {
    address,
    cli: (args, env) =>
      spawn('nsenter', enter(STOCKADE, ...args), { env: { ...forNode, ...env }, stdio: ['ignore', 'pipe', 'inherit'] }),
    output: async (...command) => (await run('nsenter', enter(...command))).stdout,
    async status(...args) {
      const curl = ['curl', '-so/dev/null', '-w%{http_code}', '--cacert', authority.path, '--connect-to', `::${here}:`];
      return Number((await run('nsenter', enter(...curl, ...args))).stdout);
    },
    async expectSdkToWork(env) {
      const program = resolve(import.meta.dirname, 'remote-client.mjs');
      const { stdout, stderr } = await run('nsenter', enter('node', program), { env: { ...forNode, ...env } });
      expect(stderr).toBe('');
      expect(JSON.parse(stdout)).toMatchObject({
        command: '42\n',
        file: 3_000_000,
        signedUrl: [env.E2B_API_URL, 200],
        preview: [403, 200],
        socket: 'echo hi',
        stream: 'first',
        upload: 3_000_000,
        byHost: '7\n',
      });
    },
  };
}
