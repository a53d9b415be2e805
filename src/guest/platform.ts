import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { CommandExit } from '../channel/protocol.ts';

/** The agent's relay, as a platform sees it. */
export interface Traffic {
  /** Takes a program's connection, still paused, that was meant for this address and port. */
  connected(socket: Socket, to: Destination): void;
  /** Gives the reply to a DNS packet, if it deserves one. */
  asked(packet: Buffer): Promise<Buffer | undefined>;
  /** Resets every connection that is relayed or waits to be, in both directions. It resolves when their sockets are closed. */
  resetAll(): Promise<void>;
}

export interface Destination {
  address: string | undefined;
  port: number | undefined;
}

/** How a command's descendants are found: by a number that they inherit and cannot shed. */
export interface Marks {
  /** For what the agent starts from now on. Each is lower than the last. */
  set(mark: number): void;
  /** NaN for a process that has gone. */
  of(pid: number): number;
}

export interface Revival {
  nowMs: number;
  entropy: Buffer;
  /** False in the original, which runs on after a checkpoint. */
  restored: boolean;
}

/** What differs for the agent between tiers. */
export interface Platform {
  /** Gives `serve` each server's connection. */
  listen(serve: (connection: Duplex) => void): void;
  /** Hands the programs' TCP and DNS to `traffic` from now on. */
  capture(traffic: Traffic): void;
  /** The first two numbers of the addresses that stand for names, if not `198.18`. */
  standInPrefix?: string;
  marks: Marks;
  /** Runs the call that starts a process. */
  aroundSpawn?<T>(spawn: () => T): T;
  /** Its terminals send no SIGWINCH, so the agent does. */
  lacksResizeSignal?: boolean;
  /** Setuid does nothing here, so the agent answers for `sudo`, if it is root. */
  lacksSetuid?: boolean;
  /** Where the host cannot see limits being met. The result names one that has been met since this call. */
  watchLimits?(): () => CommandExit['met'];
  /** Before a checkpoint. `revive` follows, in each copy and in the original. */
  settle?(traffic: Traffic): void | Promise<void>;
  revive?(revival: Revival): void | Promise<void>;
  /** When a restored guest has become another sandbox than it was. */
  renewIdentity?(): void;
}

/**
 * What a tier's `platform.ts` exports as `prepare`. It gets the agent's further arguments, and may take its time: nothing
 * is served and no file of the root is looked at until it resolves. The agent ends if it fails.
 */
export type Prepare = (args: string[]) => Promise<Platform>;
