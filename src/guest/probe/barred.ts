const NEW_USER = 0x1000_0000;
const CLONE_FS = 0x200;

/** The number on x86-64, the number on arm64, and arguments that are invalid: with no filter, each fails with another error. */
export const BARRED_CALLS: Record<string, [x64: number, arm64: number, ...words: number[]]> = {
  unshare: [272, 97, NEW_USER | 1],
  clone: [56, 220, NEW_USER | CLONE_FS],
  setns: [308, 268, -1],
  mount: [165, 40],
  umount2: [166, 39, 0, -1],
  open_tree: [428, 428, -1],
  mount_setattr: [442, 442, -1, 0, -1],
  bpf: [321, 280, -1],
  io_uring_setup: [425, 425],
  keyctl: [250, 219, -1],
  add_key: [248, 217],
  userfaultfd: [323, 282, -1],
  perf_event_open: [298, 241, 0, 0, 0, 0, -1],
};

export const BARRED_SOCKETS: Record<string, [family: number, type: number, protocol: number]> = {
  packet: [17, 3, 0],
  raw: [2, 3, 1],
  ping: [2, 2, 1],
  sctp: [2, 1, 132],
  mptcp: [10, 1, 262],
  vsock: [40, 1, 0],
  crypto: [38, 5, 0],
  netfilter: [16, 3, 12],
};
