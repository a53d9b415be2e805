import { randomBytes } from 'node:crypto';
import { InvalidArgumentError, NotFoundError } from 'e2b';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { output, sandboxOn } from '../support/fixtures.ts';
import { until } from '../support/server.ts';

const ODD_NAMES = [
  'a b.txt',
  'quo"te',
  "it's",
  'back\\\\slash\\',
  'line\nbreak',
  'per%20cent',
  'é😀;=?#&+',
  '-rf',
  ' edge ',
  'x'.repeat(255),
];

export function fileContract({ server, differs, sized }) {
  let sandbox;
  let files;
  beforeAll(async () => {
    sandbox = await server.create({ timeoutMs: 3_600_000 });
    files = sandbox.files;
  });
  afterAll(() => sandbox.kill());
  const read = async (path, options) => Buffer.from(await files.read(path, { format: 'bytes', ...options }));

  test.each(ODD_NAMES)('the name %j is kept, with its size and bytes', async (name) => {
    expect(await files.write(`one/${name}`, 'a\\nb')).toEqual({ name, path: `/home/user/one/${name}`, type: 'file' });
    expect(await files.getInfo(`one/${name}`)).toMatchObject({ name, size: 4 });
    expect(await files.read(`one/${name}`)).toBe('a\\nb');
  });

  test('many files go in one upload, under their own names', async () => {
    const written = await files.write(ODD_NAMES.map((name) => ({ path: `many/${name}`, data: `\r\n--${name}\r\n` })));
    expect(written.map(({ name }) => name)).toEqual(ODD_NAMES);
    expect((await files.list('many')).map(({ name }) => name)).toEqual(ODD_NAMES.toSorted());
    for (const name of ODD_NAMES) expect(await files.read(`many/${name}`)).toBe(`\r\n--${name}\r\n`);
  });

  test.each([0, 1, 4000, 65_536, sized(5_000_001, 1_500_001)])(
    '%i random bytes survive every way in and out',
    async (size) => {
      const bytes = randomBytes(size);
      const ways = [[new Blob([bytes])], [new Blob([bytes]), { gzip: true }], [new Blob([bytes]).stream()]];
      for (const [data, options] of ways) {
        await files.write('bytes', 'longer than the smallest');
        await files.write('bytes', data, options);
        expect((await read('bytes')).equals(bytes)).toBe(true);
      }
      expect((await read('bytes', { gzip: true })).equals(bytes)).toBe(true);
    },
  );

  test('what is written belongs to the user, parents too, and paths start at their home', async () => {
    await files.write('~/new/deep/file', 'x');
    await files.write('own', 'x', { user: 'root' });
    expect(await output(sandbox, 'sudo stat -c "%U:%G %a" new new/deep/file /root/own')).toBe(
      'user:user 755\nuser:user 644\nroot:root 644\n',
    );
  });

  test('entries describe files, directories and links', async () => {
    await sandbox.commands.run(
      'mkdir -p tree/b/c; printf abc >tree/a; chmod 640 tree/a; touch -d @1000000000 tree/a; ln -s b tree/link; ln -s gone tree/dangling',
    );
    expect(await files.getInfo('tree/a')).toMatchObject({
      path: '/home/user/tree/a',
      type: 'file',
      size: 3,
      mode: 0o640,
      permissions: '-rw-r-----',
      owner: 'user',
      group: 'user',
      modifiedTime: new Date(1e12),
    });
    expect(await files.getInfo('tree/link')).toMatchObject({ type: 'dir', symlinkTarget: '/home/user/tree/b' });
    const names = async (depth) => (await files.list('tree', { depth })).map(({ name }) => name);
    expect([await names(1), await names(5)]).toEqual([
      ['a', 'b', 'link'],
      ['a', 'b', 'c', 'link'],
    ]);
  });

  test('a long listing is whole', async () => {
    const count = sized(2000, 300);
    await sandbox.commands.run(`mkdir wide; cd wide; seq ${count} | xargs touch`);
    expect(await files.list('wide')).toHaveLength(count);
    await files.remove('wide');
    expect(await files.exists('wide')).toBe(false);
  });

  test('directories are made, moved and removed', async () => {
    expect([await files.makeDir('made/below'), await files.makeDir('made/below')]).toEqual([true, false]);
    await files.write('made/below/file', 'moved');
    await sandbox.commands.run("touch made/below/$'caf\\351'");
    expect(await files.rename('made', 'other/place')).toMatchObject({ path: '/home/user/other/place', type: 'dir' });
    await files.rename('other', '/dev/shm/across');
    expect(await output(sandbox, 'cd /dev/shm/across/place/below; cat file; stat -c " %U" file')).toBe('moved user\n');
    expect((await files.list('/dev/shm/across/place/below')).map(({ name }) => name)).toEqual(['caf\ufffd', 'file']);
    await files.rename('/usr/share/doc/jq', '/usr/share/doc/moved');
    expect([await files.exists('/usr/share/doc/jq'), await files.exists('/usr/share/doc/moved/copyright')]).toEqual([
      false,
      true,
    ]);
    await sandbox.commands.run("ln -s /usr /dev/shm/across/link; touch /dev/shm/across/$'\\xff'");
    await files.remove('/dev/shm/across');
    await files.remove('/dev/shm/across');
    expect([await files.exists('/dev/shm/across'), await files.exists('/usr/bin')]).toEqual([false, true]);
  });

  test('a path of the wrong kind gets the right error', async () => {
    await sandbox.commands.run('touch plain; mkfifo pipe');
    for (const failing of [
      () => files.read('missing'),
      () => files.list('missing'),
      () => files.rename('missing', 'x'),
    ]) {
      await expect(failing()).rejects.toThrow(NotFoundError);
    }
    const wrong = [
      () => files.read('/tmp'),
      () => files.write('/tmp', 'x'),
      () => files.list('plain'),
      () => files.makeDir('plain'),
    ];
    const endless = [() => files.read('pipe'), () => files.write('pipe', 'x'), () => files.read('/dev/zero')];
    for (const failing of [...wrong, ...endless]) await expect(failing()).rejects.toThrow(InvalidArgumentError);
    expect(await files.read('/proc/self/limits')).toContain('Max open files');
  });

  differs('fileMetadata', async () => {
    await files.write('tagged', 'old');
    const written = await files.write('tagged', 'x', { metadata: { Kind: 'a', other: 'b' } }).catch((error) => error);
    if (written instanceof Error) return { refusal: written.message, file: await files.read('tagged') };
    expect(written.metadata).toEqual({ kind: 'a', other: 'b' });
    expect(await output(sandbox, `python -c "import os; print(os.getxattr('tagged', 'user.e2b.kind'))"`)).toBe(
      "b'a'\n",
    );
    await files.write('tagged', 'x', { metadata: { only: 'c' } });
    expect((await files.getInfo('tagged')).metadata).toEqual({ only: 'c' });
    await expect(files.write('tagged', 'x', { metadata: { big: 'x'.repeat(5000) } })).rejects.toThrow(
      InvalidArgumentError,
    );
    return 'kept';
  });

  test('a file that is changed under one name is new under another', async () => {
    const script = 'echo old >name; ln name link; cat link >/dev/null; echo newer >name; cat link';
    expect(await output(sandbox, script)).toBe('newer\n');
  });

  test.each([
    ['bytes=2-4', 206, '234', 'bytes 2-4/10'],
    ['bytes=0-0', 206, '0', 'bytes 0-0/10'],
    ['bytes=7-', 206, '789', 'bytes 7-9/10'],
    ['bytes=-2', 206, '89', 'bytes 8-9/10'],
    ['bytes=8-99', 206, '89', 'bytes 8-9/10'],
    ['bytes=10-', 416, '', 'bytes */10'],
    ['lines=1', 200, '0123456789', null],
  ])('the range %s', async (range, status, text, contentRange) => {
    await files.write('digits', '0123456789');
    const response = await fetch(await sandbox.downloadUrl('digits'), { headers: { Range: range } });
    expect([response.status, await response.text(), response.headers.get('content-range')]).toEqual([
      status,
      text,
      contentRange,
    ]);
  });

  test('a signed URL is good for its own sandbox, path, user, direction and time only', async () => {
    const other = await sandboxOn(server);
    const body = new FormData();
    body.append('file', new Blob(['<script>signed</script>']), '/etc/elsewhere');
    expect((await fetch(await other.uploadUrl('page.html'), { method: 'POST', body })).status).toBe(200);
    expect([await files.exists('page.html'), await other.files.exists('/etc/elsewhere')]).toEqual([false, false]);

    const url = await other.downloadUrl('page.html', { useSignatureExpiration: 60 });
    const response = await fetch(url);
    expect(await response.text()).toBe('<script>signed</script>');
    expect(Object.fromEntries(response.headers)).toMatchObject({
      'content-security-policy': 'sandbox',
      'x-content-type-options': 'nosniff',
    });
    for (const changed of [
      url.replace('page.html', 'other'),
      `${url}&username=root`,
      url.replace(/expiration=\d/, 'expiration=9'),
    ]) {
      expect((await fetch(changed)).status).toBe(401);
    }
    expect((await fetch(url, { method: 'POST', body })).status).toBe(401);
    const expired = await fetch(await other.downloadUrl('page.html', { useSignatureExpiration: -10 }));
    expect(await expired.text()).toBe('{"code":401,"message":"signature is already expired"}');
  });

  const [large, larger] = sized([2_000_000, 3_000_000], [1_100_000, 1_300_000]);
  test.each([
    [10, larger],
    [larger, 10],
    [large, larger],
    [larger, large],
  ])('%i bytes are replaced by %i in place, so a hard link sees them', async (before, after) => {
    const bytes = randomBytes(after);
    await sandbox.commands.run(`dd if=/dev/zero of=first bs=${before} count=1; chmod 750 first; ln -f first second`);
    await files.write('first', new Blob([bytes]));
    expect([(await read('second')).equals(bytes), (await files.getInfo('first')).mode]).toEqual([true, 0o750]);
  });

  test('an upload that is cut leaves the old file whole', async () => {
    await files.write('precious', 'old');
    async function* failing() {
      for (let count = 0; count < sized(30, 8); count++) yield randomBytes(1_000_000);
      throw new Error('The source failed');
    }
    await expect(files.write('precious', ReadableStream.from(failing()))).rejects.toThrow();
    expect(await files.read('precious')).toBe('old');
  });

  test('an upload that stalled, and is cut after its retry, does not undo the retry', async () => {
    const hangUp = new AbortController();
    const stalled = new ReadableStream({ start: (controller) => controller.enqueue(Buffer.from('first')) });
    const first = files.write('retried', stalled, { signal: hangUp.signal }).catch(() => {});
    await until(() => files.exists('retried'), 'the first upload to begin');
    await until(async () => (await files.read('retried')) === 'first', 'its bytes');
    await files.write('retried', 'second');
    hangUp.abort();
    await first;
    expect(await output(sandbox, 'sleep 0.3; cat retried')).toBe('second');
  });

  test('a body that is not gzip is refused, and the old file is kept', async () => {
    await files.write('precious', 'old');
    const response = await fetch(await sandbox.uploadUrl('precious'), {
      method: 'POST',
      headers: { 'Content-Encoding': 'gzip' },
      body: 'plain',
    });
    expect([response.status, await files.read('precious')]).toEqual([400, 'old']);
  });
}
