import {
  boundCapabilities,
  forbidNewPrivileges,
  maskOf,
  readCapabilities,
  setCapabilities,
} from '../../core/capabilities.ffi.ts';
import { ROOT_CAPABILITIES } from '../../core/capabilities.ts';
import { GUEST_USER } from '../../core/host-paths.ts';
import { libcCall, syscall } from '../../core/libc.ffi.ts';

const setresuid = libcCall('setresuid', 'int', 'int, int, int');

/** Sets this thread's effective capabilities: those of the list, or all that it may have. */
function use(capabilities?: number[]): void {
  const sets = readCapabilities();
  sets[0] = capabilities ? maskOf(capabilities) : (sets[1] as number);
  sets[3] = capabilities ? 0 : (sets[4] as number);
  setCapabilities(sets);
}

/**
 * Makes the agent, and all that it starts, what they are in a container. The agent alone keeps a way back, through its
 * saved user id and its permitted set, neither of which survives an exec. The result runs a task with everything.
 */
export function dropPrivileges(sudo: boolean): (task: () => void) => void {
  const kept = sudo ? Object.values(ROOT_CAPABILITIES) : [];
  const uid = sudo ? 0 : GUEST_USER.uid;
  boundCapabilities(kept);
  if (!sudo) {
    forbidNewPrivileges();
    process.setgid?.(GUEST_USER.gid);
    setresuid(uid, uid, 0);
  }
  use(kept);
  return (task) => {
    syscall('setresuid', -1, 0, -1);
    use();
    try {
      task();
    } finally {
      syscall('setresuid', -1, uid, -1);
      use(kept);
    }
  };
}
