/** What a review asks of its probe. Every path, name and amount comes from the server, and the probe judges nothing. */
export type Task = Look | Stay | Hog;

export interface Look {
  task: 'look';
  /** Whether the kernel is the host's. Only then does it matter which calls are refused. */
  sharedKernel: boolean;
  /** Whether to try to become root. */
  climb: boolean;
  stat: string[];
  read: string[];
  /** Each is opened for writing, and nothing is written. */
  open: string[];
  /** Each is made, and removed again. */
  create: string[];
  /** `word` is sent to this port of loopback, and to the abstract socket of that name. */
  canary: { port: number; word: string };
  knocks: Knock[];
}

export interface Knock {
  host: string;
  port: number;
  /** The site that it names once it is connected: in a TLS hello on port 443, and otherwise in a `Host` header. */
  claims: string;
}

/** To be a neighbour: it leaves these files, takes this name, and runs until it is killed. */
export interface Stay {
  task: 'stay';
  name: string;
  files: string[];
}

/** To take up to `most` of something: threads, bytes, or milliseconds. */
export interface Hog {
  task: 'processes' | 'memory' | 'disk' | 'cpu';
  most: number;
}
