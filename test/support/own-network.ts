import { execFileSync } from 'node:child_process';
import { libcCall } from '../../src/core/libc.ffi.ts';

const CLONE_NEWNET = 0x4000_0000;

// Files run side by side. Each has its own loopback, so that none takes another's port or sees its addresses.
libcCall('unshare', 'int', 'int')(CLONE_NEWNET);
execFileSync('ip', ['link', 'set', 'lo', 'up']);
