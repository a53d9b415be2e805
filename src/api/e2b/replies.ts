import type { components, paths } from 'e2b';
import { MiB } from '../../core/units.ts';
import type { Limits } from '../../policy/policy.ts';
import type { LogEntry } from '../../sandboxes/logs.ts';
import type { Sample } from '../../sandboxes/metrics.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';
import { isoTime } from '../rest-context.ts';

/** Replies are typed against E2B's own description, because its Python client needs every required field. */
export type Schemas = components['schemas'];

/** The body that E2B documents for this route and status. */
export type Documented<
  Path extends keyof paths,
  Method extends keyof paths[Path],
  Status extends number,
> = paths[Path][Method] extends { responses: Record<Status, { content: { 'application/json': infer Body } }> }
  ? Body
  : never;

/** The SDKs turn features on by this. */
export const ENVD_VERSION = '0.6.13';

function identity({ record }: Sandbox) {
  return {
    sandboxID: record.id,
    templateID: record.template,
    alias: record.alias,
    clientID: 'stockade',
    envdVersion: ENVD_VERSION,
  };
}

/** E2B's figures are whole numbers. */
export function resources({
  cpus,
  memoryBytes,
  diskBytes,
}: Limits): Pick<Schemas['ListedSandbox'], 'cpuCount' | 'memoryMB' | 'diskSizeMB'> {
  return {
    cpuCount: Math.ceil(cpus),
    memoryMB: Math.round(memoryBytes / MiB),
    diskSizeMB: Math.round(diskBytes / MiB),
  };
}

export function connection(sandbox: Sandbox, domain: string): Schemas['Sandbox'] {
  return {
    ...identity(sandbox),
    domain,
    envdAccessToken: sandbox.record.accessToken,
    trafficAccessToken: sandbox.record.trafficToken,
  };
}

const stateOf = ({ record }: Sandbox): 'running' | 'paused' => (record.paused ? 'paused' : 'running');

export function listed(sandbox: Sandbox): Schemas['ListedSandbox'] {
  const { startedAtMs, limits, metadata, volumes } = sandbox.record;
  const times = { startedAt: isoTime(startedAtMs), endAt: isoTime(sandbox.deadlineMs) };
  return {
    ...identity(sandbox),
    ...resources(limits),
    ...times,
    state: stateOf(sandbox),
    metadata,
    volumeMounts: volumes.map(({ name, path }) => ({ name, path })),
  };
}

export function detail(sandbox: Sandbox, domain: string): Schemas['SandboxDetail'] {
  const { allowInternetAccess = null, egressProxy, ...rest } = sandbox.record.network;
  const { onTimeout, autoResume } = sandbox.record.lifecycle;
  const network = { ...rest, egressProxy: egressProxy && { ...egressProxy, password: undefined } };
  return {
    ...listed(sandbox),
    domain,
    envdAccessToken: sandbox.record.accessToken,
    allowInternetAccess,
    network: Object.values(network).some((value) => value !== undefined) ? network : undefined,
    lifecycle: { onTimeout: onTimeout === 'kill' ? 'kill' : 'pause', autoResume },
  };
}

export function metric({ record: { limits } }: Sandbox, sample: Sample): Schemas['SandboxMetric'] {
  return {
    timestamp: isoTime(sample.atMs),
    timestampUnix: Math.floor(sample.atMs / 1000),
    cpuCount: resources(limits).cpuCount,
    cpuUsedPct: sample.cpuPercent,
    memUsed: sample.memoryBytes,
    memTotal: limits.memoryBytes,
    memCache: sample.cacheBytes,
    diskUsed: sample.diskBytes,
    diskTotal: limits.diskBytes,
  };
}

export function logEntry({ atMs, level, message, type }: LogEntry): Schemas['SandboxLogEntry'] {
  return { timestamp: isoTime(atMs), level, message, fields: { event: type } };
}

/** E2B's CLI parses each line as JSON. */
export function logLine({ atMs, level, message, type }: LogEntry): Schemas['SandboxLog'] {
  return { timestamp: isoTime(atMs), line: JSON.stringify({ level, message, event: type }) };
}
