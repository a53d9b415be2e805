import { execFileSync } from 'node:child_process';
import { buffer } from 'node:stream/consumers';
import { pack } from 'tar-stream';

export function shell(cwd: string, script: string): Buffer {
  return execFileSync('/bin/bash', ['-ec', script], { cwd, maxBuffer: 2 ** 28 });
}

/** A tar from headers as tar-stream takes them, with `text` for content. A string is a file that holds its own name. */
export function tarWith(...entries): Promise<Buffer> {
  const archive = pack();
  for (const entry of entries) {
    const { text = '', ...header } = typeof entry === 'string' ? { name: entry, text: entry } : entry;
    archive.entry({ mtime: new Date(1e12), ...header }, header.type ? undefined : text);
  }
  archive.finalize();
  return buffer(archive);
}

export const dir = (name: string, more?: object) => ({ name, type: 'directory', ...more });
export const symlink = (name: string, linkname: string) => ({ name, type: 'symlink', linkname });
export const hardLink = (name: string, linkname: string) => ({ name, type: 'link', linkname });

export async function* streamOf(...chunks: Buffer[]): AsyncGenerator<Buffer> {
  yield* chunks;
}

/** One line for each path below `root`, as `find` prints it with this format. */
export function listing(root: string, format = '%P'): string[] {
  const lines = shell(root, `find . -mindepth 1 -printf '${format}\\n'`).toString('latin1').split('\n');
  return lines.slice(0, -1).sort();
}

/** Fills the working directory with all that is easy to lose. It needs root. */
export const AWKWARD_FILES = String.raw`
  mkdir -p shared/empty private && echo text > shared/plain && ln shared/plain twin && : > .wh.real
  cp /bin/true setuid && chown 12:34 setuid && chmod 6755 setuid
  chown 1000:50 shared && chmod 3775 shared && chmod 0 private
  ln -s /nowhere dangling && chown -h 7:8 dangling && mkfifo -m 640 fifo
  echo raw > $'caf\xe9\n\xff' && ln -s $'\xfe'$(printf 'y%.0s' {1..200}) long-target
  long=$(printf 'n%.0s' {1..255}) && mkdir $long && echo long > $long/$long && ln $long/$long long-twin
  truncate -s 100G sparse holes && echo middle | dd of=sparse bs=1M seek=50000 conv=notrunc status=none
  echo end >> sparse && head -c 700000 /dev/urandom > random
  touch -d @1234567890.123456789 shared/plain shared && touch -d @-1000.25 .wh.real && touch -h -d @9999999999 dangling
`;

/** Adds attributes to those files: raw bytes, a capability, and a default ACL. It needs Python. */
export const AWKWARD_ATTRIBUTES = String.raw`python3 -c '
import os, struct
os.setxattr("random", b"user.a=b%3D\xff", b"\0\n\xff")
os.setxattr("shared", "user.empty", b"")
os.setxattr("setuid", "security.capability", struct.pack("<5I", 0x02000001, 1, 0, 0, 0))
rules = [(1, 7, -1), (2, 5, 99), (4, 5, -1), (16, 5, -1), (32, 0, -1)]
os.setxattr("shared", "system.posix_acl_default", struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *r) for r in rules))
'`;

/** Prints all that must survive of what is below the working directory. It reads no hole. */
export const FINGERPRINT = `python3 -c '
import hashlib, os, stat
def show(path):
    s = os.lstat(path)
    names = sorted(os.listxattr(path, follow_symlinks=False))
    facts = [path, oct(s.st_mode), s.st_uid, s.st_gid, s.st_mtime_ns, [(n, os.getxattr(path, n)) for n in names]]
    if stat.S_ISLNK(s.st_mode): facts.append(os.readlink(path))
    if stat.S_ISREG(s.st_mode):
        fd, digest, end = os.open(path, os.O_RDONLY), hashlib.sha256(), 0
        while True:
            try: start = os.lseek(fd, end, os.SEEK_DATA)
            except OSError: break
            end = os.lseek(fd, start, os.SEEK_HOLE)
            digest.update(b"%d " % start + os.pread(fd, end - start, start))
        facts += [s.st_size, digest.hexdigest()]
    print(ascii(facts if stat.S_ISDIR(s.st_mode) else facts + [s.st_nlink]))
    if stat.S_ISDIR(s.st_mode):
        for name in sorted(os.listdir(path)): show(path + b"/" + name)
for name in sorted(os.listdir(b".")): show(name)
'`;
