import { lchownSync, readdirSync, statSync } from 'node:fs';
import { AuditLog } from '../src/audit/audit-log.ts';
import type { AuditEvent } from '../src/audit/event.ts';
import { statePaths } from '../src/config/data-dir.ts';
import { randomHex } from '../src/core/ids.ts';
import { openStore } from '../src/store/store.ts';

const BATCH = 5000;
/** What only the oldest of the seeded entries has. */
export const RARE = { text: 'exfil.example.net', type: 'network.violation' } as const;

function usualEvent(n: number): Pick<AuditEvent, 'type' | 'message' | 'details'> {
  const path = `/repos/acme/site/commits/${randomHex(12)}`;
  const line = `pytest tests/test_${randomHex(6)}.py -x`;
  const decision = { verdict: 'allow', policy: 'coder', rule: 'network[0]', reason: 'It is allowed by network[0]' };
  const request = { decision, host: 'api.example.com', port: 443, method: 'GET', path };
  const usage = { inputTokens: n % 9000, outputTokens: n % 700 };
  const kinds: ReturnType<typeof usualEvent>[] = [
    { type: 'command.start', message: `Running as user: ${line}`, details: { cmd: '/bin/bash', args: ['-c', line] } },
    { type: 'network.allow', message: `Allowed GET https://api.example.com${path} by network[0]`, details: request },
    { type: 'model.end', message: 'The call of acme/large ended: complete', details: { usage, durationMs: n % 4000 } },
    { type: 'file.write', message: `Writing /home/user/${randomHex(8)}.py`, details: { user: 'user' } },
    { type: 'command.end', message: `Command ${n % 30_000} exited with 0`, details: { pid: n % 30_000, code: 0 } },
  ];
  return kinds[n % kinds.length] as ReturnType<typeof usualEvent>;
}

/** Appends to the real chain of a server that is stopped. The first sandbox gets a twentieth of the entries. */
export async function seedAudit(stateDir: string, sandboxes: string[], count: number, signal: AbortSignal) {
  const { database, auditHead } = statePaths(stateDir);
  const store = await openStore(database);
  const audit = await AuditLog.open(store, auditHead, console.error);
  const project = 'default';
  await audit.record({ type: RARE.type, project, sandbox: sandboxes[0], message: `Refused ${RARE.text}` });
  for (let from = 0; from < count && !signal.aborted; from += BATCH) {
    const batch = Array.from({ length: Math.min(BATCH, count - from) }, (_, at) => {
      const turn = Math.floor((from + at) / 5);
      const sandbox = sandboxes[turn % 20 === 0 ? 0 : turn % sandboxes.length];
      return audit.record({ ...usualEvent(from + at), project, sandbox, actor: 'token' });
    });
    await Promise.all(batch);
  }
  await audit.close();
  await store.close();
  const { uid, gid } = statSync(stateDir);
  for (const name of readdirSync(stateDir)) lchownSync(`${stateDir}/${name}`, uid, gid);
}
