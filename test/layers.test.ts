import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { GiB, MiB } from '../src/core/units.ts';
import { stored } from './support/state.ts';
import { AWKWARD_ATTRIBUTES, AWKWARD_FILES, dir, FINGERPRINT, symlink, tarWith } from './support/trees.ts';
import { useAuthority } from './support/upstream.ts';
import { useWorkshop } from './support/workshop.ts';

const shop = useWorkshop();
const SCRATCH = { layers: [] };

async function layerOf(under, script) {
  const bench = await shop.open(under);
  await bench.sh(script);
  return bench.commit();
}

const leftSandboxes = ({ sandboxes } = shop.services) => [...sandboxes.records(sandboxes.all(), () => true)];
const filesOf = async (image) => (await shop.open(image)).sh(`cd /data; ${FINGERPRINT}`);

describe('a layer', () => {
  test('comes back from its archive with owners, modes, links, attributes, holes and deletions', async () => {
    const under = await layerOf(shop.base, 'mkdir -p /data/{gone/a,fresh/old,merged/old}; touch /data/{file,real}');
    const script = `cd /data; rm -r gone file fresh; mkdir fresh merged/new; touch fresh/new; ${AWKWARD_FILES}`;
    const image = await layerOf(under, script + AWKWARD_ATTRIBUTES);
    const archive = await shop.pack(image);
    expect(archive.length).toBeLessThan(2 * MiB);
    const expected = await filesOf(image);
    for (const part of ['security.capability', "b'real'", "b'.wh.real'", 'merged/old'])
      expect(expected).toContain(part);
    expect(expected).not.toMatch(/gone|fresh\/old|b'file'/);
    const copy = await shop.unpack(under, archive, 'own');
    expect(await filesOf(copy)).toBe(expected);
    expect(await filesOf(await shop.unpack(under, await shop.pack(copy), 'own'))).toBe(expected);
  });

  test("keeps a path longer than the kernel's limit, and an attribute that looks like the overlay's own", async () => {
    const descend = 'cd /tmp; name=$(printf "d%.0s" {1..200}); for i in {1..25}; do mkdir -p $name; cd $name; done';
    const mark = `python3 -c 'import os; os.setxattr("/usr/share", "user.overlay.opaque", b"y")' || true`;
    const look = `ls /usr/share; python3 -c 'import os; print(os.listxattr("/usr/share"))'; ${descend}; cat a`;
    const bench = await shop.open(shop.base);
    await bench.sh(`${mark}; ${descend}; echo deep > a`);
    const copy = await shop.open(await shop.unpack(shop.base, await shop.pack(await bench.commit()), 'own'));
    expect(await copy.sh(look)).toBe(await bench.sh(look));
  });

  test("of an image deletes from those below it, and goes through the image's links", async () => {
    const entries = ['usr/share/doc/.wh..wh..opq', 'usr/share/doc/only', 'bin/.wh.curl', 'lib/added'];
    const bench = await shop.open(await shop.unpack(shop.base, gzipSync(await tarWith(...entries))));
    const look = 'ls /usr/share/doc; command -v curl; readlink /lib; cat /usr/lib/added';
    expect(await bench.sh(look)).toBe('only\nusr/lib\nlib/added');
  });

  test('leaves the live mounts alone, by whatever path it names them', async () => {
    const bench = await shop.open(shop.base);
    const live = ['dev/shm/a', 'proc/1/x', symlink('sys', 'x'), '.stockade/agent.cjs', '.stockade-shown/a', 'to/b'];
    const archive = await tarWith(symlink('to', '/dev/shm'), ...live, 'dev/.wh.null', '.wh.dev', 'dev/.wh..wh..opq');
    const result = await bench.feed('applyArchive', { root: '/', format: 'oci' }, archive);
    expect(result.skipped).toBe(live.length);
    expect(await bench.sh('ls /dev/shm /dev/null')).toBe('/dev/null\n\n/dev/shm:\n');
  });

  test('is not made from a bomb, a cut archive or a source that fails', async () => {
    const whole = await tarWith({ name: 'big', text: Buffer.alloc(8 * MiB) });
    const before = stored(shop.server).layers;
    async function* failing() {
      yield whole;
      throw new Error('The digest is wrong');
    }
    await expect(shop.unpack(SCRATCH, gzipSync(whole), 'oci', { maxBytes: MiB })).rejects.toMatchObject({
      code: 'too_large',
    });
    await expect(shop.unpack(SCRATCH, whole.subarray(0, -1024))).rejects.toThrow('cut short');
    await expect(shop.unpack(SCRATCH, failing())).rejects.toThrow('The digest is wrong');
    expect(stored(shop.server).layers).toBe(before);
    expect(leftSandboxes()).toEqual([]);
  });

  test('whose packing is stopped gives an error, not a shorter archive', async () => {
    const stop = new AbortController();
    const chunks = shop.services.layerArchives.pack(shop.project, { base: shop.base.base }, stop.signal);
    await chunks.next();
    stop.abort(new Error('Stopped'));
    await expect(buffer(chunks)).rejects.toThrow(/Stopped|ended/);
    expect(leftSandboxes()).toEqual([]);
  });
});

test('a squash keeps the lowest layers, and shows the same files', async () => {
  let image = await layerOf(shop.base, 'mkdir -p /data/{low/a,back/old}; echo low > /data/changed');
  while (image.layers.length < 32) image = await shop.unpack(image, await tarWith(`data/${image.layers.length}`));
  const low = image.layers;
  for (const script of [
    `rm -r low back 5; mkdir brief; touch brief/a; ${AWKWARD_FILES}${AWKWARD_ATTRIBUTES}`,
    `rm -r brief; mkdir back; echo high >> changed; touch shared/late
    python3 -c 'import os; os.removexattr("shared", "user.empty")'`,
    'touch back/new; rm fifo; mkdir fifo; chmod 700 .',
  ]) {
    image = await layerOf(image, `cd /data; ${script}`);
  }
  const squashed = await shop.services.layerArchives.squash(shop.project, image, shop.signal);
  onTestFinished(squashed.release);
  expect(squashed.image).toEqual({ base: image.base, layers: [...low, expect.any(String)] });
  expect(await filesOf(squashed.image)).toBe(await filesOf(image));
});

test('a copy from one stage to an empty one keeps all, and names are looked up in the image', async () => {
  const from = await shop.open(shop.base);
  await from.sh(`mkdir /data; cd /data; ${AWKWARD_FILES}${AWKWARD_ATTRIBUTES}`);
  const request = { sources: ['/d?ta'], destination: '/data', maxBytes: GiB };
  const to = await shop.open(SCRATCH);
  await (await to.call('copyArchive', request)).upload((await from.call('packPaths', request)).bytes());
  expect(await filesOf({ ...shop.base, ...(await to.commit()) })).toBe(await from.sh(`cd /data; ${FINGERPRINT}`));

  await from.feed('copyArchive', { sources: ['a'], destination: '/a', owner: 'nobody:mail' }, await tarWith('a'));
  expect(await from.sh('stat -c %u:%g /a')).toBe('65534:8\n');
  const toMount = from.feed('copyArchive', { sources: ['a'], destination: '/dev/shm/' }, await tarWith('a'));
  await expect(toMount).rejects.toThrow('a mount that no image keeps');
});

describe('any image', () => {
  test('runs commands as a name, a number or a pair', async () => {
    const bench = await shop.open(shop.base);
    const who = (user) => bench.run(user, 'sh', '-c', 'echo $(id -u) $(id -G) $USER $HOME $PWD');
    expect(await who('1000')).toBe('1000 1000 27 user /home/user /home/user\n');
    expect(await who('user:mail')).toBe('1000 8 user /home/user /home/user\n');
    expect(await who('4321')).toBe('4321 0 4321 / /\n');
    expect(await who('4321:99')).toBe('4321 99 4321 / /\n');
    expect(await who('nobody')).toBe('65534 65534 nobody /nonexistent /\n');
    await expect(who('user:absent')).rejects.toThrow("invalid group: 'absent'");
    await expect(who('70000')).rejects.toThrow('over 65535');
  });

  test('gets the shell that it has, or is told that it has none', async () => {
    const bench = await shop.open(shop.base);
    await bench.sh('mv /usr/bin/bash /usr/local/bin/');
    expect(await bench.sh('echo $0')).toBe('/usr/local/bin/bash\n');
    await bench.sh('rm /usr/local/bin/bash');
    expect(await bench.sh('echo $0')).toBe('/bin/sh\n');
    await bench.sh('rm /bin/sh');
    await expect(bench.sh('true')).rejects.toThrow('The image has no shell');
  });

  test('says why a program that is there cannot start', async () => {
    const bench = await shop.open(shop.base);
    await bench.sh(String.raw`cd /tmp; sed 's/ld-linux/no-linux/' /bin/true > no-loader; cp /bin/true foreign
      printf '\xf3' | dd of=foreign bs=1 seek=18 conv=notrunc status=none
      printf '#!/bin/sh\r\n' > crlf; echo '#! /usr/bin/ruby -w' > ruby; echo '#!/tmp/foreign' > indirect
      cp /bin/true ping; chmod +x *
      python3 -c 'import os, struct; os.setxattr("ping", "security.capability", struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0))'`);
    for (const [name, why] of Object.entries({
      'no-loader': /needs the loader \/lib.*no-linux.*, which the image lacks/,
      foreign: /it is built for riscv64, and this machine is/,
      crlf: /carriage return/,
      ruby: /needs the interpreter \/usr\/bin\/ruby/,
      indirect: /its interpreter, \/tmp\/foreign, is built for riscv64/,
      ping: /asks for a capability/,
    })) {
      await expect(bench.run('user', `/tmp/${name}`)).rejects.toThrow(why);
    }
  });

  test("keeps its PATH under Debian's own profile, and lets another name for uid 1000 use sudo", async () => {
    const script = `cp /usr/share/base-files/profile /etc/profile; rm /etc/sudoers.d/user
      userdel -r user; useradd -m -u 1000 node`;
    const bench = await shop.open(await layerOf(shop.base, script), { env: { PATH: '/opt/app:/usr/bin' } });
    expect(await bench.ask('prepareImage')).toEqual({ shell: '/bin/bash', lacks: [], unchanged: false });
    expect(await bench.sh('echo $PATH $HOME; whoami; sudo whoami', 'user')).toBe(
      '/opt/app:/usr/bin /home/user\nuser\nroot\n',
    );
    expect(await bench.sh('echo $HOME; sudo whoami', 'node')).toBe('/home/node\nroot\n');
  });

  test('gets a user and a working directory with no useradd', async () => {
    const bench = await shop.open(await layerOf(shop.base, 'rm /usr/sbin/useradd'));
    await expect(bench.ask('ensureUser', { user: 'app' })).rejects.toThrow("invalid username: 'app'");
    await expect(bench.ask('ensureUser', { user: 'a\nb', create: true })).rejects.toThrow("cannot be a user's name");
    const made = await bench.ask('ensureUser', { user: 'app', create: true, sudo: true });
    expect(made).toEqual({ name: 'app', uid: 1001, gid: 1001, home: '/home/app' });
    await bench.ask('ensureDirectory', { path: '/srv/a/b', owner: 'app' });
    expect(await bench.sh('stat -c %U:%G /srv /srv/a /srv/a/b ~; sudo whoami', 'app')).toBe(
      'root:root\napp:app\napp:app\napp:app\nroot\n',
    );
  });

  test('can be made from nothing', async () => {
    const bench = await shop.open(await shop.unpack(SCRATCH, await tarWith(dir('app'))));
    expect(await bench.ask('prepareImage')).toEqual({ unchanged: false, lacks: [expect.stringContaining('no shell')] });
    expect(await bench.ask('stat', { user: 'user', path: '~' })).toMatchObject({ path: '/home/user', owner: 'user' });
  });
});

describe("a policy's files", () => {
  const { pem: authority } = useAuthority();
  const files = { '/etc/pip.conf': 'preset\n', '/etc/new/dir/rc': 'preset\n', '/etc/hosts': 'preset\n' };
  const settings = { env: {}, files, authority };
  const STATE = 'find /etc /usr/local/share /var/tmp | sort; cat /etc/pip.conf /etc/hosts; md5sum /etc/ssl/certs/*.crt';

  test('are taken back without a trace, and can be put back', async () => {
    const bench = await shop.open(shop.base);
    const before = await bench.sh(STATE);
    await bench.ask('configure', settings);
    const configured = await bench.sh(STATE);
    expect(configured).not.toBe(before);
    await bench.ask('unconfigure');
    expect(await bench.sh(STATE)).toBe(before);
    await bench.ask('reconfigure');
    expect(await bench.sh(STATE)).toBe(configured);
  });

  test("leave a step's own changes, and no CA in a bundle that it made anew", async () => {
    const bench = await shop.open(shop.base);
    const hosts = await bench.sh('cat /etc/hosts');
    await bench.ask('configure', settings);
    await bench.sh(
      'update-ca-certificates; echo mine >> /etc/hosts; echo mine > /etc/pip.conf; ls /etc/ssl/certs/stockade.pem',
    );
    await bench.ask('unconfigure');
    const traces = `grep -RlF '${authority.split('\n')[2]}' /etc/ssl /usr/local/share /var/tmp; find /etc/ssl -xtype l`;
    expect(await bench.sh(`${traces}; cat /etc/hosts /etc/pip.conf`)).toBe(`${hosts}mine\nmine\n`);
  });
});

test('a sandbox that ends while its row is being stored gives its quota back', async () => {
  const { project, signal, services } = shop;
  const { sandboxes, creation } = services;
  const insert = sandboxes.rows.insert.bind(sandboxes.rows);
  vi.spyOn(sandboxes.rows, 'insert').mockImplementationOnce(async (sandbox) => {
    await Promise.all([insert(sandbox), sandboxes.ended(sandbox.ref, { reason: 'lost', detail: 'it was lost' })]);
  });
  const caller = { id: 'key', project, role: 'admin', policies: ['*'], defaultPolicy: null, minimumTier: null };
  await creation.create(caller, { template: 'base', defaultTimeoutMs: 60_000, env: {}, metadata: {} }, signal);
  expect(sandboxes.quotas.useOf(project).sandboxes).toBe(0);
});
