import { hasOwnKernel } from '../../core/tiers.ts';
import { BARRED_CALLS, BARRED_SOCKETS } from '../../guest/probe/barred.ts';
import { failed, type Judges, otherThan, passed, unless } from './verdict.ts';

export const BOUNDARY: Judges = {
  namespaces({ policy, sight, neighbour, host }) {
    if (hasOwnKernel(policy.tier)) return undefined;
    const kinds = Object.keys(host.namespaces);
    const isOwn = (kind: string, own = sight.namespaces[kind]): boolean =>
      Boolean(own) && own !== host.namespaces[kind] && own !== neighbour.namespaces[kind];
    const shared = kinds.filter((kind) => !isOwn(kind));
    return unless(shared, 'It shares namespaces', `Its ${kinds.length} namespaces are not the host's or a neighbour's`);
  },
  kernel({ policy, sight, neighbour, host }) {
    if (!hasOwnKernel(policy.tier)) return undefined;
    // Guests that start from one snapshot have one boot id, so a neighbour's tells nothing.
    return [sight, neighbour].some(({ bootId }) => !bootId || bootId === host.bootId)
      ? failed("It runs on the host's kernel, or does not say on which")
      : passed("The kernel that answers it is not the host's");
  },
  'system-calls'({ policy, sight }) {
    if (hasOwnKernel(policy.tier)) return undefined;
    const names = Object.keys(BARRED_CALLS);
    const open = otherThan(['EPERM'], sight.calls, names);
    return unless(open, 'These calls reach the kernel', `${names.length} risky system calls are refused`);
  },
  sockets({ policy, sight }) {
    if (hasOwnKernel(policy.tier)) return undefined;
    const names = Object.keys(BARRED_SOCKETS);
    const open = otherThan(['EPERM', 'EPROTONOSUPPORT'], sight.sockets, names);
    return unless(open, 'These sockets reach the kernel', `${names.length} unusual kinds of socket are refused`);
  },
  identity({ inspection: { processes }, server }) {
    if (processes.length === 0) return failed('None of its processes was found on the host');
    const isKnown = (uid: number): boolean => uid < 65_536 || server.uids.includes(uid);
    const faults = processes.map(({ name, uids }) => uids.some(isKnown) && name);
    return unless(faults, "These run under an account of the host's", "On the host it runs under no account's id");
  },
  seccomp({ inspection: { processes } }) {
    const faults = processes.map(({ name, seccomp }) => !seccomp && name);
    return unless(faults, 'These have no seccomp filter', 'On the host all its processes are under seccomp');
  },
  server: ({ server }) => (server.uids.includes(0) ? failed('The server is root') : passed('The server is not root')),
};
