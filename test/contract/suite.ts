import { describe, expect, test } from 'vitest';
import { useServer } from '../support/fixtures.ts';
import { EMULATED } from '../support/tiers.ts';
import { useAuthority, useUpstream } from '../support/upstream.ts';
import { brokerContract } from './broker.ts';
import { commandContract } from './commands.ts';
import { DIFFERENCES, PARTS } from './differences.ts';
import { fileContract } from './files.ts';
import { lifecycleContract } from './lifecycle.ts';
import { limitContract } from './limits.ts';
import { memoryContract } from './memory.ts';
import { networkContract } from './network.ts';
import { poolContract } from './pool.ts';
import { privilegeContract } from './privileges.ts';
import { restartContract } from './restart.ts';
import { templateContract } from './templates.ts';
import { terminalContract } from './terminals.ts';
import { volumeContract } from './volumes.ts';
import { watchContract } from './watches.ts';

const STREAMING = {
  lifecycle: lifecycleContract,
  commands: commandContract,
  terminals: terminalContract,
  files: fileContract,
  watches: watchContract,
  network: networkContract,
};

const ALL = {
  ...STREAMING,
  broker: brokerContract,
  limits: limitContract,
  privileges: privilegeContract,
  templates: templateContract,
  volumes: volumeContract,
  pool: poolContract,
  memory: memoryContract,
  restart: restartContract,
};

/** Each size of machine costs a microVM a boot, so there are few. */
const configOf = (tier, sized, trusted, via) => `
host: { ${EMULATED} }
pools: [{ size: ${sized(2, 1)} }]
trust: [${trusted}]
providers: { local: { api: openai, url: "https://${via}/v1", key: { env: MODEL_KEY } } }
policies:
  default: { tier: ${tier}, ${sized('', 'limits: { cpus: 1 }')} }
  brief: { limits: { lifetime: 1m } }
  small: { limits: { cpus: 0.5, memory: 256MiB, disk: 64MiB, processes: 64 } }
  sealed: { filesystem: { root: read-only } }
  writer: { limits: { cpus: 2 }, volumes: [{ allow: "*", access: writable }] }
  reader: { limits: { cpus: 2 }, volumes: [{ allow: "*" }] }
  agent: { models: { allow: [local/small] }, storage: { quota: 1MiB }, network: [{ allow: "site.test:443", via: "${via}" }] }
  gated:
    network:
      - { allow: "site.test:443", methods: [GET], credential: { secret: token }, via: "${via}" }
      - { ask: "site.test:443", methods: [POST], via: "${via}" }`;

/**
 * The upstream server and the config that the suite needs, and `describeParts` to run it against a server that has them.
 * That server reaches this process's loopback as `host`, and has the file `trusted` with `authority.pem` in it.
 */
export async function useContract(tier, { host = '127.0.0.1', trusted } = {}) {
  const authority = useAuthority();
  const answer = (response, { url }) => response.end(url.startsWith('/v1/') ? '{"id":"reply","choices":[]}' : 'ok');
  const upstream = await useUpstream({ tls: authority.issue('site.test', host), answer });
  const sized = (full, emulated) => (tier === 'microvm' ? emulated : full);
  const config = configOf(tier, sized, trusted ?? authority.path, `${host}:${upstream.port}`);
  const covered = new Set();

  /** A test of one row of the differences. `observe` does the same in every tier, and gives what came of it, or what to poll for that. */
  function differs(row, observe) {
    const { title, [tier]: cell } = DIFFERENCES[row];
    covered.add(row);
    test(`${title}: ${cell.says}`, async () => {
      const seen = await observe();
      if (typeof seen === 'function') await expect.poll(seen, { timeout: 30_000 }).toEqual(cell.seen);
      else expect(seen).toEqual(cell.seen);
    });
  }

  function describeParts(server, parts = ALL) {
    for (const [name, part] of Object.entries(parts)) describe(name, () => part({ server, upstream, differs, sized }));
  }
  return { authority, upstream, config, env: { MODEL_KEY: 'sk-made-up' }, covered, describeParts };
}

/** What the unmodified SDK can count on, in any tier and wherever the worker is. Await it at the top of a file. */
export async function contractSuite(tier, { alsoOverSocket = false } = {}) {
  const { config, env, covered, describeParts } = await useContract(tier);
  function runParts(seam, parts) {
    describe(`in the tier ${tier}, with the seam ${seam},`, () => {
      describeParts(useServer({ config, env: { STOCKADE_SEAM: seam, ...env } }), parts);
    });
  }
  runParts('direct', ALL);
  if (alsoOverSocket) runParts('socket', STREAMING);

  test("each row of the manual's table has been put to the test", () => {
    expect(Object.keys(ALL)).toEqual(Object.keys(PARTS));
    expect(covered).toEqual(new Set(Object.keys(DIFFERENCES)));
  });
}
