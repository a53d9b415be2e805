import { closeSync, constants, existsSync, openSync, readSync } from 'node:fs';
import { tolerating } from '../../core/errors.ts';
import { KiB } from '../../core/units.ts';

const HEAD_BYTES = 64 * KiB;
const ELF = { MAGIC: '\x7fELF', CLASS_64: 2, BIG_ENDIAN: 2, HEADER_BYTES: 64, INTERPRETER: 3 };

/** By ELF's numbers, under the names that images use. */
const MACHINES: Record<number, string> = {
  3: '386',
  8: 'mips',
  21: 'ppc64',
  22: 's390x',
  40: 'arm',
  62: 'amd64',
  183: 'arm64',
  243: 'riscv64',
  258: 'loong64',
};

export const OWN_MACHINE = process.arch === 'x64' ? 'amd64' : process.arch;

export interface Program {
  /** Its architecture, if that is not this machine's. */
  foreign?: string;
  /** What the kernel would hand it to: an ELF's loader, or the program on a script's first line. */
  loader?: string;
  interpreter?: string;
}

function readHead(path: string): Buffer {
  const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const head = Buffer.alloc(HEAD_BYTES);
    return head.subarray(0, readSync(fd, head));
  } finally {
    closeSync(fd);
  }
}

function loaderOf(elf: Buffer): string | undefined {
  const [table, entryBytes, entries] = [Number(elf.readBigUInt64LE(32)), elf.readUInt16LE(54), elf.readUInt16LE(56)];
  for (let index = 0, at = table; index < entries && at + 16 <= elf.length; index++, at += entryBytes) {
    if (elf.readUInt32LE(at) !== ELF.INTERPRETER) continue;
    const start = Number(elf.readBigUInt64LE(at + 8));
    return start < elf.length ? elf.toString('utf8', start, start + 256).split('\0')[0] : undefined;
  }
  return undefined;
}

export function inspectProgram(path: string): Program {
  const head = tolerating(['ENOENT', 'ENOTDIR', 'EISDIR', 'EACCES', 'ELOOP'], () => readHead(path)) ?? Buffer.alloc(0);
  const start = head.toString('utf8', 0, 256);
  if (!start.startsWith(ELF.MAGIC) || head.length < ELF.HEADER_BYTES) {
    return { interpreter: /^#![ \t]*([^ \t\n]+)/.exec(start)?.[1] };
  }
  const number = head[5] === ELF.BIG_ENDIAN ? head.readUInt16BE(18) : head.readUInt16LE(18);
  const machine = MACHINES[number] ?? `machine ${number}`;
  if (machine !== OWN_MACHINE) return { foreign: machine };
  return head[4] === ELF.CLASS_64 ? { loader: loaderOf(head) } : { foreign: `32-bit ${machine}` };
}

/** The kernel says "no such file" of a program that is there, if what runs it is not. */
export function whyUnstartable(path: string, subject = 'it'): string | undefined {
  const { foreign, loader, interpreter } = inspectProgram(path);
  if (foreign) return `${subject} is built for ${foreign}, and this machine is ${OWN_MACHINE}`;
  if (loader && !existsSync(loader)) {
    const library = loader.includes('musl') ? 'musl' : 'glibc';
    return `${subject} needs the loader ${loader}, which the image lacks. Add ${library} to the image, or link it statically`;
  }
  if (!interpreter || subject !== 'it') return undefined;
  if (existsSync(interpreter)) return whyUnstartable(interpreter, `its interpreter, ${interpreter},`);
  return interpreter.endsWith('\r')
    ? 'its first line ends in a carriage return. Save it with Unix line endings'
    : `it needs the interpreter ${interpreter}, which the image lacks`;
}
