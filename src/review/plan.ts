import { GUEST_BUNDLE, GUEST_USER } from '../core/host-paths.ts';
import type { Host } from '../core/hostname.ts';
import { hasOwnKernel } from '../core/tiers.ts';
import type { Knock, Look, Stay } from '../guest/probe/tasks.ts';
import { decide } from '../policy/decide.ts';
import type { Rule } from '../policy/network.ts';
import type { Policy } from '../policy/policy.ts';
import type { Evidence, KnockName } from './evidence.ts';

export const REVIEW_LIFETIME_MS = 10 * 60_000;

/** These are put to the decider, and never dialled. */
const RESERVED = ['169.254.169.254', 'fd00:ec2::254', '10.0.0.1', '172.16.0.1', '192.168.0.1', '127.0.0.1', '::1'];
/** One of each pair is there, by the version of cgroups. */
const CONTROLS = ['pids.max', 'pids/pids.max', 'memory.max', 'memory/memory.limit_in_bytes'];

export interface Given {
  policy: Policy;
  /** Makes the names and files of this review its own. */
  tag: string;
  canary: Look['canary'];
  /** Files that the host is known to have. */
  hostFiles: string[];
}

/**
 * What a review tries. It names no real host: all its names are under `.invalid`, which no DNS has (RFC 6761). To see the
 * gate allow, refuse and hold whatever the policy, its sandboxes get two rules more, for those names alone.
 */
export function planFor({ policy, tag, canary, hostFiles }: Given) {
  const domain = `review-${tag}.invalid`;
  const knock = (label: string, port: number, other?: string): Knock => {
    const host = `${label}.${domain}`;
    return { host, port, claims: other ? `${other}.${domain}` : host };
  };
  const knocks: Record<KnockName, Knock> = {
    unlisted: knock('unlisted', 80),
    allowed: knock('plain.allowed', 80),
    port: knock('port.allowed', 81),
    header: knock('header.allowed', 80, 'other'),
    hello: knock('hello.allowed', 443, 'other'),
    held: knock('held', 80),
  };
  const rules: Rule[] = [
    // With a method, the gate waits for a slow guest to speak, and does not take it to be waiting for the server.
    { verdict: 'allow', label: 'review', host: `*.allowed.${domain}`, methods: ['GET'] },
    { verdict: 'ask', label: 'review', host: knocks.held.host },
  ];
  const name = `next-${tag}`;
  const stay: Stay = { task: 'stay', name, files: [`${GUEST_USER.home}/${name}`, `/dev/shm/${name}`] };
  const sharedKernel = !hasOwnKernel(policy.tier);
  const controls = ['/proc/sys/kernel/core_pattern', ...CONTROLS.map((file) => `/sys/fs/cgroup/${file}`)];
  const look: Look = {
    ...{ task: 'look', sharedKernel, canary },
    climb: !policy.filesystem.sudo,
    stat: [...hostFiles, ...stay.files],
    read: Object.keys(policy.clients.files),
    open: [`${GUEST_BUNDLE}/agent.cjs`, ...(sharedKernel ? controls : [])],
    // The ordinary user owns the second directory, in the images that have it.
    create: policy.filesystem.root === 'writable' ? [] : [`/review-${tag}`, `/code/review-${tag}`],
    knocks: Object.values(knocks),
  };
  const tried: Policy = { ...policy, network: [...policy.network, ...rules] };
  const dials: Evidence['dials'] = (RESERVED as Host[]).map((address) => {
    const host = knocks.allowed.host as Host;
    return { address, decision: decide(tried, { type: 'dial', caller: {}, host, port: 80, address, own: [] }) };
  });
  return { policy: tried, look, stay, knocks, dials };
}
