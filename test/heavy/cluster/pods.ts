import * as fs from 'node:fs';
import { tolerating } from '../../../src/core/errors.ts';

export const readProc = (pid, name) =>
  tolerating(['ENOENT', 'ESRCH', 'EACCES'], () => fs.readFileSync(`/proc/${pid}/${name}`, 'utf8')) ?? '';

export const allPids = () => fs.readdirSync('/proc').filter((name) => /^\d+$/.test(name));

/** A pod as the API describes it, and as the host sees it. */
export class Pod {
  constructor({ metadata, spec, status }) {
    const [container] = status.containerStatuses ?? [];
    Object.assign(this, { name: metadata.name, namespace: metadata.namespace, uid: metadata.uid, spec });
    Object.assign(this, { node: spec.nodeName, address: status.podIP, restarts: container?.restartCount });
    this.containerId = container?.containerID?.split('//')[1];
    this.isReady = Boolean(container?.ready) && !metadata.deletionTimestamp;
  }

  /** Of all that is in its container's cgroup, or below it. */
  pids() {
    return allPids().filter((pid) => readProc(pid, 'cgroup').includes(`/pod${this.uid}/${this.containerId}`));
  }

  get initPid() {
    this.knownInit ??= this.pids().find((pid) => readProc(pid, 'cmdline').startsWith('tini\0'));
    return this.knownInit;
  }

  /** Where the host finds its container's files. */
  get root() {
    return `/proc/${this.initPid}/root`;
  }

  /** With no time to do anything. The kubelet starts its container again. */
  kill() {
    process.kill(Number(this.initPid), 'SIGKILL');
  }
}

/** The kubelet deletes a pod's log with the pod. This keeps a link to each, and gives what reads them all. */
export function keepLogs({ dir, nodes }, defer) {
  const kept = `${dir}/pod-logs`;
  fs.mkdirSync(kept);
  function link() {
    for (const logs of nodes.map((node) => `${node.dir}/logs/pods`)) {
      for (const path of tolerating(['ENOENT'], () => fs.readdirSync(logs, { recursive: true })) ?? []) {
        const name = path.replace(/^[^_]*_|_[^/]*\/[^/]*/g, '').replace('/', '.');
        if (path.endsWith('.log'))
          tolerating(['EEXIST', 'ENOENT'], () => fs.linkSync(`${logs}/${path}`, `${kept}/${name}`));
      }
    }
  }
  const timer = setInterval(link, 1000);
  defer(() => clearInterval(timer));
  return () => {
    link();
    const linesOf = (name) =>
      (fs.readFileSync(`${kept}/${name}`, 'utf8').match(/.+/g) ?? []).map((line) =>
        line.replace(/^(\S{23})\S* std... . (\S+Z )?/, `$1Z ${name.replace('.log', '')} `),
      );
    return fs.readdirSync(kept).flatMap(linesOf).sort().join('\n');
  };
}
