import type { DeploymentVersion } from '../../core/deployment-shapes.ts';
import { formatDuration, formatExactBytes } from '../../core/units.ts';
import { shellWord } from '../output.ts';

/** By the options that set them. One that is not in use is left out. */
export function settingsOf(version: DeploymentVersion): Map<string, string> {
  const { directory, network, health, volumes, memoryBytes, idleMs } = version;
  const all = {
    command: version.command.map(shellWord).join(' '),
    port: version.port,
    template: directory?.template,
    build: directory?.build && shellWord(directory.build),
    workdir: version.cwd,
    user: version.user,
    env: version.envNames.join(' '),
    policy: version.policy,
    public: network.allowPublicTraffic === undefined ? '' : network.allowPublicTraffic ? 'yes' : 'no',
    allow: network.allowOut?.join(' '),
    volume: volumes.map(({ name, path, readOnly }) => `${name}:${path}${readOnly ? ':ro' : ''}`).join(' '),
    cpus: version.cpus,
    memory: memoryBytes && formatExactBytes(memoryBytes),
    health: health.path,
    'start-timeout': formatDuration(health.startTimeoutMs),
    idle: idleMs ? formatDuration(idleMs) : 'never',
    drain: formatDuration(version.drainMs),
  };
  return new Map(Object.entries(all).flatMap(([name, value]) => (value ? [[name, String(value)]] : [])));
}
