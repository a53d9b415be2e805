import { type ChildProcess, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import * as fs from 'node:fs';
import type { Duplex, Readable } from 'node:stream';
import { setImmediate as turn } from 'node:timers/promises';
import { boundCapabilities, withStickyCapabilities } from '../../../core/capabilities.ffi.ts';
import { StockadeError } from '../../../core/errors.ts';
import { randomHex } from '../../../core/ids.ts';
import { BOOTED, type Briefing } from '../../../core/microvm-briefing.ts';
import { within } from '../../../core/time-limit.ts';
import { listenFor } from '../../listener.ffi.ts';
import * as programs from '../arguments.ts';
import { donated, IDS, type Plan } from '../monitor-protocol.ts';
import { initramfs } from './initramfs.ts';
import { onLines } from './lines.ts';
import { Qmp } from './qmp.ts';
import { fileInMemory, Ram } from './ram.ffi.ts';

const DEVICES_DIR = '/run/devices';
const DEVICES_FILE = `${DEVICES_DIR}/state`;
const KEPT_REMARKS = 12;
const HOLD_PATIENCE_MS = 20_000;
const DELETED = /Inode deleted \(\/root(.{1,200}?)\)?$/;

const deletedButInUse = (path: string): StockadeError =>
  new StockadeError(
    'conflict',
    `a program still uses ${path}, which has been deleted, and a microVM can restore only files that have a name`,
  );

/** QEMU and its virtiofsd. Making one is all that the monitor does as root of the slot's user namespace. */
export class VirtualMachine {
  /** Fails, with the last that they said, when either has ended. */
  readonly ended: Promise<never>;
  readonly #plan: Plan;
  readonly #ram: Ram;
  readonly #qmp: Qmp;
  readonly #agent: Duplex;
  readonly #heard = new EventEmitter();
  #remarks: string[] = [];
  /** A file that virtiofsd could not find again. It only warns of that, and a restore would fail. */
  #nameless: string | undefined;

  constructor(plan: Plan) {
    this.#plan = plan;
    this.#ram = new Ram(programs.ramBytes(plan.machine.memoryBytes));
    fs.mkdirSync(DEVICES_DIR);
    fs.chownSync(DEVICES_DIR, IDS.monitor, IDS.qemu);
    fs.chmodSync(DEVICES_DIR, 0o750);
    // The guest's kernel checks permissions. virtiofsd acts as a file's maker, but does not know all of its groups.
    const virtiofsd = withStickyCapabilities(() => this.#startVirtiofsd());
    boundCapabilities([]);
    const children = { virtiofsd, QEMU: this.#startQemu() };
    process.setgroups?.([]);
    process.setgid?.(IDS.monitor);
    process.setuid?.(IDS.monitor);

    const streamOf = (name: programs.QemuFd): Duplex =>
      children.QEMU.stdio[3 + programs.QEMU_FDS.indexOf(name)] as Duplex;
    this.#qmp = new Qmp(streamOf('qmp'));
    this.#agent = streamOf('monitor');
    onLines(this.#agent, (line) => this.#heard.emit(`said ${line}`) || this.#note(line));
    const endings = Object.entries(children).map(async ([name, child]) => {
      onLines(child.stderr as Readable, (line) => this.#note(line));
      const [status, signal] = await once(child, 'close');
      throw this.#failure(`${name} ended with ${status ?? signal}`);
    });
    // A thread of virtiofsd's can end alone, and the guest would then wait for its files for ever.
    const panicked = new Promise<never>((_, reject) => {
      onLines(virtiofsd.stderr as Readable, (line) => {
        this.#nameless ??= DELETED.exec(line)?.[1];
        if (/^thread '.*' panicked/.test(line)) void turn().then(() => reject(this.#failure('virtiofsd crashed')));
      });
    });
    this.ended = Promise.race([...endings, panicked]);
  }

  async boot(): Promise<void> {
    await Promise.all([this.#qmp.open('x-ignore-shared'), once(this.#heard, `said ${BOOTED}`)]);
  }

  async restore(terms: NonNullable<Plan['restore']>): Promise<void> {
    // QEMU is starting meanwhile, and leaves the RAM alone.
    this.#placeDevices(this.#ram.load(donated('memoryIn')));
    fs.closeSync(donated('memoryIn'));
    await this.#qmp.open('x-ignore-shared');
    // QEMU ends if it fails, having said why.
    if (!(await this.#qmp.migrate('migrate-incoming', DEVICES_FILE))) await this.ended;
    fs.rmSync(DEVICES_FILE);
    await this.#qmp.run('cont');
    await once(this.#heard, `said ${this.brief(terms)}`);
  }

  /** Gives the guest's memory. */
  async stop(): Promise<Iterable<Buffer>> {
    if (this.#plan.restore) {
      const held = once(this.#heard, `said ${this.brief({ hold: true })}`);
      await within(HOLD_PATIENCE_MS, 'Stopping its programs', held);
    }
    await this.#qmp.run('stop');
    this.#remarks = [];
    this.#nameless = undefined;
    this.#placeDevices(Buffer.alloc(0));
    try {
      if (!(await this.#qmp.migrate('migrate', DEVICES_FILE))) throw this.#failure('QEMU could not store its devices');
      await turn();
      if (this.#nameless !== undefined) throw deletedButInUse(this.#nameless);
      return this.#ram.store(fs.readFileSync(DEVICES_FILE));
    } finally {
      fs.rmSync(DEVICES_FILE);
    }
  }

  async carryOn(): Promise<void> {
    const { running } = (await this.#qmp.run('query-status')) as { running: boolean };
    if (!running) await this.#qmp.run('cont');
    this.brief({});
  }

  /** Gives the guest the time and fresh entropy, with whatever else. The result is what its agent will answer. */
  brief(terms: Pick<Briefing, 'processes' | 'root' | 'hold'>): string {
    const limit = Number(/^Max open files +(\d+)/m.exec(fs.readFileSync('/proc/self/limits', 'utf8'))?.[1]);
    const briefing: Briefing = {
      ...{ id: randomHex(16), nowMs: Date.now(), entropy: randomBytes(64).toString('hex') },
      ...{ cachedFiles: Math.floor(limit / 4), ...terms },
    };
    this.#agent.write(`${JSON.stringify(briefing)}\n`);
    return briefing.id;
  }

  #startVirtiofsd(): ChildProcess {
    const socket = listenFor(IDS.qemu, programs.FILES_SOCKET);
    const child = spawn(programs.VIRTIOFSD, programs.virtiofsdArguments(this.#plan), {
      env: {},
      stdio: ['ignore', 'ignore', 'pipe', socket],
    });
    fs.closeSync(socket);
    return child;
  }

  #startQemu(): ChildProcess {
    const { restore, kernel } = this.#plan;
    const fds: Record<programs.QemuFd, number | 'pipe' | 'ignore'> = {
      ...{ qmp: 'pipe', monitor: 'pipe', ram: this.#ram.fd, kvm: donated('kvm') },
      ...{ toGuest: donated('toGuest'), fromGuest: donated('fromGuest'), attention: donated('attention') },
      initramfs: restore ? 'ignore' : fileInMemory(initramfs(kernel)),
    };
    return spawn(programs.QEMU, programs.qemuArguments(this.#plan), {
      ...{ env: {}, uid: IDS.qemu, gid: IDS.qemu },
      stdio: ['ignore', 'ignore', 'pipe', ...programs.QEMU_FDS.map((name) => fds[name])],
    });
  }

  /** QEMU can write the file, and not replace it. */
  #placeDevices(state: Buffer): void {
    fs.writeFileSync(DEVICES_FILE, state);
    fs.chmodSync(DEVICES_FILE, 0o666);
  }

  #note(line: string): void {
    this.#remarks = [...this.#remarks, line.slice(0, 300)].slice(-KEPT_REMARKS);
  }

  #failure(what: string): Error {
    return new Error([what, ...this.#remarks].join('; '));
  }
}
