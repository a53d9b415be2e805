import { expect } from 'vitest';

const works = (seen, says = 'Works') => ({ says, seen });
const refused = (seen, why) => ({ says: `Refused: ${why}`, seen });
const otherwise = (seen, says) => ({ says, seen });

/** The parts of the suite, each of which runs in every tier. */
export const PARTS = {
  lifecycle: 'deadlines, metrics and logs',
  commands: 'commands',
  terminals: 'terminals',
  files: 'files',
  watches: 'watching files',
  network: 'the gate, secrets, approvals and previews',
  broker: 'the broker',
  limits: 'limits on memory, processes, disk and processors',
  privileges: '`sudo`, and read-only roots',
  templates: 'templates',
  volumes: 'volumes',
  pool: 'the warm pool',
  memory: 'pauses, snapshots and forks',
  restart: 'surviving a restart of the server',
};

const FORKS_REFUSED = "exit status 1 (the sandbox's limit of 64 processes was reached)";
const HOG_KILLED = { error: "signal: killed (the sandbox's memory limit of 256MiB was reached)", sandbox: 'runs' };

/** In each cell, `seen` is what the suite must observe in that tier, and `says` is what the manual makes of it. */
export const DIFFERENCES = {
  kernel: {
    title: 'The kernel that commands meet',
    container: otherwise('host', "The host's"),
    gvisor: otherwise('gVisor', "gVisor's"),
    microvm: otherwise('other Linux', 'A Linux of its own'),
  },
  setuid: {
    title: 'A setuid program',
    container: works('0'),
    gvisor: otherwise('1000', 'Runs as its caller. `sudo` asks the agent instead'),
    microvm: works('0'),
  },
  controllingTerminal: {
    title: '`/dev/tty` in a terminal',
    container: works('opened'),
    gvisor: refused('failed', 'it cannot be opened'),
    microvm: works('opened'),
  },
  fileMetadata: {
    title: 'Extended attributes, and so the metadata of an upload',
    container: works('kept'),
    gvisor: refused({ refusal: expect.stringContaining('extended attributes'), file: 'old' }, 'files have none'),
    microvm: works('kept'),
  },
  memoryMetric: {
    title: 'The memory in its metrics',
    container: works('less than both files', 'Leaves out the cache of files'),
    gvisor: works('less than both files', 'Leaves out the cache of files, and counts gVisor'),
    microvm: otherwise('more than both files', "Counts the guest's kernel and cache, and QEMU"),
  },
  processLimit: {
    title: 'At the process limit',
    container: works(FORKS_REFUSED, 'Forks fail, and the limit is named'),
    gvisor: otherwise('exit status 1', 'Forks fail'),
    microvm: works(FORKS_REFUSED, 'Forks fail, and the limit is named'),
  },
  memoryLimit: {
    title: 'At the memory limit',
    container: works(HOG_KILLED, 'The command is killed, and the limit is named'),
    gvisor: otherwise(
      { sandbox: expect.stringContaining('memory limit') },
      'The whole sandbox ends, and its log says why',
    ),
    microvm: works(HOG_KILLED, 'The command is killed, and the limit is named'),
  },
  sharedVolume: {
    title: 'One writable volume in two sandboxes',
    container: works('locks cross', 'Works, and locks hold between them'),
    gvisor: refused(expect.stringMatching(/^409: /), 'it has one holder'),
    microvm: refused(expect.stringMatching(/^409: /), 'it has one holder'),
  },
  fork: {
    title: 'A snapshot or a fork keeps',
    container: otherwise({ files: true, processes: false }, 'Files'),
    gvisor: works({ files: true, processes: true }, 'Files and running processes'),
    microvm: works({ files: true, processes: true }, 'Files and running processes'),
  },
  startCommand: {
    title: "A template's start command",
    container: otherwise('ran again', 'Runs anew in each sandbox'),
    gvisor: works('carried on', 'Is running already'),
    microvm: works('carried on', 'Is running already'),
  },
};
