import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { AuditLog } from '../../src/audit/audit-log.ts';
import { queryAudit } from '../../src/audit/query.ts';
import { WorkerPort } from '../../src/fleet/enrolment-port.ts';
import { ClusterAuthority } from '../../src/link/authority.ts';
import { openStore } from '../../src/store/store.ts';
import { controlOf } from '../../src/worker/socket-seam.ts';
import { until } from './server.ts';

export const P256 = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256'];

/** As openssl writes it, in `<path>.crt` and `<path>.key`. */
export function makeCa(path, args = P256) {
  const files = ['-keyout', `${path}.key`, '-out', `${path}.crt`];
  const subject = `/CN=${path.split('/').at(-1)}`;
  execFileSync('openssl', ['req', '-x509', '-nodes', '-days', '2', '-subj', subject, ...args, ...files], {
    stdio: 'pipe',
  });
  return { certificate: readFileSync(`${path}.crt`, 'utf8'), key: { sensitive: readFileSync(`${path}.key`, 'utf8') } };
}

/** A real worker port on loopback, with a real store and log. The test plays the fleet. */
export class TestLeader {
  home = mkdtempSync(`${realpathSync(tmpdir())}/stockade-test-`);
  ca = makeCa(`${this.home}/ca`);
  /** All that workers have called, as `[method, argument]`. */
  calls = [];
  /** By method, what answers in place of nothing. */
  answers = {};
  #joined = [];

  static async start(options) {
    const leader = new TestLeader();
    leader.store = await openStore(`${leader.home}/state.db`);
    leader.audit = await AuditLog.open(leader.store, `${leader.home}/head`, () => {});
    await leader.lead(options);
    leader.server = createServer((socket) => leader.port.accept(socket));
    await once(leader.server.listen(0, '127.0.0.1'), 'listening');
    leader.address = { host: '127.0.0.1', port: leader.server.address().port };
    return leader;
  }

  /** As after a take-over. */
  async lead({ term = 1, leaseMs = 1000, certificateLifeMs = 3_600_000, ca = this.ca, pods, ...more } = {}) {
    const control = controlOf(async (method, argument) => {
      this.calls.push([method, argument]);
      return this.answers[method]?.(argument);
    });
    this.authority = ClusterAuthority.open(ca, certificateLifeMs);
    const port = await WorkerPort.open({
      ...{ authority: this.authority, store: this.store, audit: this.audit, term, log: () => {}, ...more },
      settings: { leaseMs, certificateLifeMs, pods },
      join: (_, connect) => this.#joined.push(connect(control)),
    });
    this.port?.close();
    this.#joined = [];
    this.port = port;
  }

  async token(name, lifeMs = 60_000) {
    return (await this.port.enrolments.makeToken(name, lifeMs, 'operator')).token;
  }

  nextLink() {
    return until(() => this.#joined.shift(), 'a link', 60_000);
  }

  argumentsOf(wanted) {
    return this.calls.filter(([method]) => method === wanted).map(([, argument]) => argument);
  }

  async events() {
    await this.audit.committed();
    return (await queryAudit(this.store, { limit: 2000 })).filter(({ type }) => type.startsWith('worker.'));
  }

  async close() {
    this.port.close();
    this.server.close();
    await this.audit.close();
    await this.store.close();
    rmSync(this.home, { recursive: true });
  }
}
