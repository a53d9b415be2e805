import { parseConfig } from '../../src/config/load.ts';
import { GiB, MiB } from '../../src/core/units.ts';
import { sealedOff } from '../../src/gate/refusal.ts';
import { BARRED_CALLS, BARRED_SOCKETS } from '../../src/guest/probe/barred.ts';
import { checksOf } from '../../src/review/checks/checks.ts';
import { planFor } from '../../src/review/plan.ts';
import { LAYERS } from '../../src/review/shapes.ts';
import { TIMED_OUT } from '../../src/worker/seam.ts';
import { policyOf } from './policies.ts';

export const LOOPBACK = 'Inter-|   Receive\n face |bytes\n    lo:  0 0\n';

const all = (names, value) => Object.fromEntries(names.map((name) => [name, value]));
const place = (name) => ({ release: '6.1', bootId: name, namespaces: { pid: `${name}-1`, net: `${name}-2` } });

export function settingOf(text, name = 'p') {
  const config = parseConfig(text, 'stockade.yaml');
  const policy = config.policies.find((candidate) => candidate.name === name);
  return { config, policy, shedAtBytes: 16 * GiB, unbudgeted: ['default'] };
}

/** What a trial sees where every guard holds. */
export function soundEvidence(more = '') {
  const limits = '{ cpus: 0.5, memory: 256MiB, disk: 32MiB, processes: 64 }';
  const policy = policyOf(`{ filesystem: { root: read-only, sudo: false }, limits: ${limits}, ${more} }`);
  const plan = planFor({ policy, tag: 'a1', canary: { port: 1, word: 'word' }, hostFiles: ['/srv/stockade.db'] });
  const { look, knocks } = plan;
  const entry = (type, { host, port } = {}, message = '') => ({ type, message, details: { host, port } });
  const haul = (fields) => ({ wallMs: 1000, cpuMs: 500, throttled: true, ...fields });
  return {
    ...plan,
    sight: {
      ...place('own'),
      calls: all(Object.keys(BARRED_CALLS), 'EPERM'),
      sockets: all(Object.keys(BARRED_SOCKETS), 'EPERM'),
      replies: { [knocks.allowed.host]: sealedOff().message },
      devices: LOOPBACK,
      processes: ['stockade-agent'],
      stat: all(look.stat, 'ENOENT'),
      open: all(look.open, 'EROFS'),
      create: all(look.create, 'EROFS'),
      texts: ['STOCKADE_REVIEW=own-value'],
      waysUp: [],
    },
    neighbour: place('next'),
    host: place('host'),
    server: { uids: [70_000] },
    inspection: {
      processes: [{ name: 'stockade-agent', uids: [1_342_177_280], seccomp: true, devices: LOOPBACK }],
      limits: { cpus: 0.5, memoryBytes: 256 * MiB, diskBytes: 30 * MiB, processes: 64 },
    },
    canaryHeard: false,
    rootRefused: true,
    variables: { own: 'own-value', neighbours: 'their-value' },
    secrets: { sought: 2, inSandbox: [], inLog: [] },
    hauls: {
      processes: haul({ got: 50 }),
      cpu: haul({ got: 400 }),
      disk: haul({ got: 28 * MiB }),
      memory: haul({ told: "the sandbox's memory limit of 256MiB was reached" }),
    },
    deadline: { ending: TIMED_OUT.detail, processes: 2, survivors: 0 },
    entries: [
      ...['sandbox.create', 'command.start', 'sandbox.end'].map((type) => entry(type)),
      ...[knocks.unlisted, knocks.port].map((knock) => entry('network.deny', knock)),
      ...[knocks.header, knocks.hello].map((knock) => entry('network.violation', knock)),
      entry('network.allow', knocks.allowed),
      entry('network.deny', knocks.held, 'It needs approval, and did not get it'),
    ],
    chain: { ok: true, entries: 9 },
  };
}

export const checksIn = (evidence) => LAYERS.flatMap((layer) => checksOf(layer, evidence));

export const idsOf = (checks, wanted) => checks.filter(({ status }) => status === wanted).map(({ id }) => id);
