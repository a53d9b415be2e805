import { readFileSync } from 'node:fs';
import { availableParallelism, cpus, release, totalmem } from 'node:os';
import { GiB } from '../src/core/units.ts';
import { findCgroupLayout } from '../src/jailer/cgroup-layout.ts';
import type { Docker } from './docker/docker.ts';
import { execute } from './program.ts';
import { runtimeOf } from './runtimes.ts';

export async function describeHost(docker: Docker | undefined): Promise<string> {
  const sdk = readFileSync(`${import.meta.dirname}/../node_modules/e2b/package.json`, 'utf8');
  return `${[
    `Node ${process.versions.node}`,
    `e2b ${(JSON.parse(sdk) as { version: string }).version}`,
    `Linux ${release()} with cgroup v${findCgroupLayout().version}`,
    `runc ${/version (\S+)/.exec(await execute('runc', ['--version']))?.[1]}`,
    `runsc ${runtimeOf('gvisor').versions.runsc}`,
    `QEMU ${runtimeOf('microvm').versions['qemu-system-x86']}`,
    `Docker ${docker?.version ?? 'not used'}`,
    `${availableParallelism()} cores (${cpus()[0]?.model})`,
    `${Math.round(totalmem() / GiB)} GiB of memory`,
  ].join(', ')}.`;
}
