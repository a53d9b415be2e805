import { readFileSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { until } from './server.ts';
import { clientOf } from './sessions.ts';

export const APP = ['python3', '-S', '-c', readFileSync(`${import.meta.dirname}/deployed-app.py`, 'utf8')];

/** A deployment, as its owner and its visitors see it. */
export class App {
  constructor(server, name) {
    this.server = server;
    this.name = name;
  }

  get api() {
    return clientOf(this.server).deployments;
  }

  /** `V` is what the version answers with. */
  async deploy(V, order = {}, { key, ...options } = {}) {
    const { deployments } = clientOf(this.server, key);
    const made = await deployments.deploy({ name: this.name, ...order, env: { V, ...order.env } }, options);
    this.token ??= await deployments.token(this.name);
    return made;
  }

  status() {
    return this.api.get(this.name);
  }

  untilState(state) {
    return until(async () => {
      const status = await this.status();
      return status.state === state && status;
    }, `${this.name} to be ${state}`);
  }

  /** A request whose body is still to be sent. */
  open(path, length = 0) {
    const headers = {
      'Stockade-Deployment': `${this.name}--default`,
      'E2B-Traffic-Access-Token': this.token,
      'Content-Length': length,
    };
    const outgoing = request(this.server.url + path, { method: length > 0 ? 'POST' : 'GET', headers, agent: false });
    const reply = new Promise((resolve) => {
      const failed = (error) => resolve(`failed: ${error.message}`);
      outgoing.on('error', failed).on('response', (incoming) => {
        const status = incoming.statusCode === 200 ? '' : `${incoming.statusCode} `;
        text(incoming).then((body) => resolve(status + body), failed);
      });
    });
    return { outgoing, reply };
  }

  /** The body of the reply, after its status unless that is 200. */
  ask(path = '/', body = '') {
    const { outgoing, reply } = this.open(path, Buffer.byteLength(body));
    outgoing.end(body);
    return reply;
  }

  /** A request that the version `V` has begun, and that lasts until `finish`. */
  async hold(V) {
    const { outgoing, reply } = this.open('/hold', 2);
    outgoing.write('.');
    await this.untilLogged(`holding ${V}`);
    return { reply, finish: () => outgoing.end('.') && reply };
  }

  /** Asks without a break, from several clients. `stop` gives what each saw, with repeats left out. */
  load() {
    let isOver = false;
    const seen = [[], [], [], []];
    const clients = seen.map(async (replies, client) => {
      while (!isOver) {
        const reply = await this.ask('/', client % 2 ? 'a body' : '');
        if (reply !== replies.at(-1)) replies.push(reply);
      }
    });
    onTestFinished(() => void (isOver = true));
    return {
      untilAllGet: (V) => until(() => seen.every((replies) => replies.at(-1) === V), `all clients to get ${V}`),
      async stop() {
        isOver = true;
        await Promise.all(clients);
        return seen;
      },
    };
  }

  /** Notices are lines in brackets. */
  async log() {
    let all = '';
    for await (const { bytes, notice } of this.api.logs(this.name)) all += bytes ?? `[${notice.message}]\n`;
    return all;
  }

  async output() {
    return (await this.log()).replace(/^\[.*\n/gm, '');
  }

  untilLogged(wanted) {
    return until(async () => (await this.log()).includes(wanted), `"${wanted}" in the log of ${this.name}`);
  }
}

/** Version 1, for one test. */
export async function appOn(server, name, order, options) {
  const app = new App(server, name);
  onTestFinished(() => app.api.remove(name).catch(() => {}));
  app.first = await app.deploy('1', { command: APP, port: 3000, ...order }, options);
  return app;
}

/** With those of deployments, which lists leave out. */
export async function sandboxCount(server) {
  const kinds = (await server.api('GET', '/stockade/v1/storage?items=true')).body;
  const items = kinds.flatMap(({ id, items }) => (id === 'running' || id === 'paused' ? items : []));
  return items.filter(({ name }) => name === undefined).length;
}

export async function reconfigure(server, config) {
  writeFileSync(server.configPath, config);
  const { status, stderr } = await server.cli(['reload']);
  if (status !== 0) throw new Error(stderr);
}
