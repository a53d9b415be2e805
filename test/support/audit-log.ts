import { generateKeyPairSync } from 'node:crypto';
import { sql } from 'kysely';
import { onTestFinished, vi } from 'vitest';
import { AuditLog } from '../../src/audit/audit-log.ts';
import { EMPTY_CHAIN, hashEntry } from '../../src/audit/chain.ts';
import { exportAudit } from '../../src/audit/export.ts';
import { queryAudit } from '../../src/audit/query.ts';
import { loadSigningKey } from '../../src/audit/signing-key.ts';
import { verifyAudit } from '../../src/audit/verify.ts';
import { verifyFile } from '../../src/audit/verify-file.ts';
import { openStore } from '../../src/store/store.ts';
import { scratchDirectory } from './scratch.ts';

export const event = (message, more) => ({
  type: 'command.start',
  project: 'acme',
  sandbox: 's1',
  actor: 'key',
  message,
  ...more,
});

export const newKey = () => ({
  signingKey: { sensitive: generateKeyPairSync('ed25519').privateKey.export({ type: 'pkcs8', format: 'pem' }) },
});

/** A log of `count` entries that has been closed. */
export async function closedLog(count, keys = {}) {
  const directory = scratchDirectory();
  const store = await openStore(`${directory}/state.db`);
  onTestFinished(() => store.close());
  const log = {
    store,
    directory,
    keys,
    headPath: `${directory}/head`,
    warn: vi.fn(),
    publicKey: () => loadSigningKey(directory, log.keys).publicText,
    verify: (...noted) => log.session((audit) => verifyAudit(store, audit, noted)),
    verifyFile: (text, terms) => verifyFile([Buffer.from(text)], { keys: [log.publicKey()], ...terms }),
    messages: async () => (await queryAudit(store, { limit: 2000 })).map(({ message }) => message),
    async execute(...statements) {
      for (const statement of statements) await sql.raw(statement).execute(store.db);
    },
    async session(use) {
      const audit = await AuditLog.open(store, log.headPath, log.warn, log.keys);
      return use(audit).finally(() => audit.close());
    },
    append: (added, more) =>
      log.session((audit) => Promise.all(Array.from({ length: added }, (_, n) => audit.record(event(`${n}`, more))))),
    export: (selection = {}) =>
      log.session(async (audit) => {
        let text = '';
        await exportAudit(store, audit, selection, async (more) => (text += more));
        return text;
      }),
  };
  await log.append(count);
  return log;
}

/** What someone does who can write the database, and knows how the hashes are made. */
export async function rewrite(log) {
  await log.execute("update audit_entries set actor = 'other' where seq = 2");
  let head = EMPTY_CHAIN;
  for (const row of await log.store.db.selectFrom('audit_entries').selectAll().orderBy('seq').execute()) {
    head = { seq: row.seq, hash: hashEntry(head.hash, row) };
    await log.execute(`update audit_entries set hash = '${head.hash}' where seq = ${row.seq}`);
  }
  return head;
}
