import * as fs from 'node:fs';
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { hostPaths, instancePaths } from '../src/core/host-paths.ts';
import { BASE_IMAGE } from '../src/setup/base-recipe.ts';
import { CURRENT_FILE, imagePath } from '../src/setup/current-images.ts';
import { ofEachProcess } from './support/fixtures.ts';
import { PrivateHost } from './support/private-host.ts';
import { until } from './support/server.ts';

const host = new PrivateHost();
const namesOf = ({ images }) => Object.values(images).sort();
const patchIn = (image) => fs.readFileSync(host.path(`${imagePath(image)}/rootfs/etc/patch`), 'utf8').trim();
const offerPatch = (name) => host.mirrorDoes(`echo ${name} >etc/patch`);
const setup = (...args) => host.setup(args);

async function imagesInDoctor() {
  return JSON.parse((await host.cli(['doctor', '--json'])).stdout).find(({ id }) => id === 'images');
}

beforeAll(() => host.start());
afterAll(() => host.destroy());

test('the first set-up builds once, even when asked to refresh', async () => {
  expect(await imagesInDoctor()).toMatchObject({ ok: false, found: 'not built' });
  expect((await setup('--refresh')).match(/building the base image/g)).toHaveLength(1);
  expect(host.images).toEqual(namesOf(host.current));
  for (const name of host.images) expect(fs.statSync(host.path(imagePath(name))).mode & 0o777).toBe(0o700);
  expect(await imagesInDoctor()).toMatchObject({ ok: true, found: 'base and minimal, less than a day old' });
});

describe('set-up', () => {
  let before;
  beforeEach(async () => {
    offerPatch('new');
    if (host.images.length !== 2) {
      host.letTimePass();
      await setup();
    }
    before = host.current;
  });

  test('a refresh switches both images, and a later set-up removes the old ones that nobody pins', async () => {
    await setup('--refresh');
    const { images } = host.current;
    expect([patchIn(images.base), patchIn(images.minimal)]).toEqual(['new', 'new']);
    await setup();
    expect(host.images).toEqual([...namesOf(before), ...namesOf(host.current)].sort());
    expect((await imagesInDoctor()).found).toContain('2 superseded');

    const pin = host.path(`${instancePaths('0123456789ab').store}/bases/${before.images.base}`);
    fs.mkdirSync(pin.replace(/\/[^/]+$/, ''), { recursive: true });
    fs.writeFileSync(pin, '');
    host.letTimePass();
    expect(await setup()).toContain(`removing the superseded image ${before.images.minimal}`);
    expect(host.images).toEqual([before.images.base, ...namesOf(host.current)].sort());

    // As a set-up leaves it that is killed while a jailer pins the image.
    fs.renameSync(host.path(imagePath(before.images.base)), host.path(imagePath(`.hidden-${before.images.base}`)));
    await setup();
    expect(host.images).toContain(before.images.base);

    fs.rmSync(pin);
    await setup();
    expect(host.images).toEqual(namesOf(host.current));
  });

  test('a refresh that fails changes nothing', async () => {
    host.mirrorDoes('echo "E: no such mirror" >&2; exit 1');
    const { status, stderr } = await host.cli(['setup', '--refresh']);
    expect(status).toBe(125);
    expect(stderr).toMatch(/E: no such mirror[\s\S]*can reach its Debian mirror/);
    expect([host.current, host.images]).toEqual([before, namesOf(before)]);
  });

  test('a full disk leaves the old images', async () => {
    const kept = `${hostPaths.lib}/kept`;
    host.sh(
      `mv ${hostPaths.images} ${kept}; mkdir ${hostPaths.images}; mount -t tmpfs -o size=80m tmpfs ${hostPaths.images}`,
    );
    onTestFinished(() => host.sh(`umount ${hostPaths.images}; mv -T ${kept} ${hostPaths.images}`));
    host.sh(`cd ${hostPaths.images}; cp ${kept}/*.json .; mkdir ${namesOf(before).join(' ')}`);
    const { status, stderr } = await host.cli(['setup', '--refresh']);
    expect(status).toBe(125);
    expect(stderr).toContain('has no room for the new images');
    expect([host.current, host.images]).toEqual([before, namesOf(before)]);
  });

  test('a refresh holds up no other set-up, and kill -9 ends its work and leaves the old images', async () => {
    host.mirrorDoes(`exec sh -c 'sleep 600; :' ${host.home}`);
    const bootstrap = () => ofEachProcess('cmdline').find(({ text }) => text.endsWith(`:\0${host.home}\0`));
    const parentOf = (pid) => Number(fs.readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ')[3]);
    const refresh = host.cli(['setup', '--refresh']);
    const { pid } = await until(bootstrap, 'the bootstrap to start');
    const meanwhile = [(await host.cli(['setup'])).status, host.images.length];
    process.kill(parentOf(parentOf(pid)), 'SIGKILL');
    expect(meanwhile).toEqual([0, 3]);
    expect((await refresh).status).toBe(125);
    await until(() => !bootstrap(), 'the bootstrap to end');
    await setup();
    expect([host.current, host.images]).toEqual([before, namesOf(before)]);
  });

  test('minimal is made again from base with no download, and images of other recipes are left alone', async () => {
    host.mirrorDoes('exit 1');
    const other = host.path(imagePath('base-000000000000'));
    fs.mkdirSync(other);
    onTestFinished(() => fs.rmdirSync(other));
    fs.rmSync(host.path(imagePath(before.images.minimal)), { recursive: true });
    expect(await imagesInDoctor()).toMatchObject({ ok: false });
    await setup('minimal');
    host.letTimePass();
    await setup();
    expect([host.current, host.images]).toEqual([before, ['base-000000000000', ...namesOf(before)]]);
  });

  test('a base that was built but never made current is used, and doctor gives its age', async () => {
    host.mirrorDoes('exit 1');
    host.sh(`rm ${CURRENT_FILE}; cd ${hostPaths.images}; mv ${before.images.base} ${BASE_IMAGE}`);
    host.sh(`touch -d '45 days ago 1 hour ago' ${imagePath(BASE_IMAGE)}`);
    await setup();
    expect(host.current.images.base).toBe(BASE_IMAGE);
    expect(await imagesInDoctor()).toMatchObject({
      ok: true,
      found: expect.stringMatching(/45 days old.*stockade setup --refresh/),
    });
  });
});
