import { expect, onTestFinished, test } from 'vitest';
import { useServer } from '../../support/fixtures.ts';
import { overHttp } from '../../support/mcp.ts';

const server = useServer({ config: 'pools: []' });

async function hostOf(template) {
  const host = await overHttp(server, { query: `template=${template}&linger=0s` });
  onTestFinished(() => host.client.close());
  return host;
}

function sizeOf({ images: [{ data, mimeType }] }) {
  const bytes = Buffer.from(data, 'base64');
  return [mimeType, bytes.readUInt32BE(16), bytes.readUInt32BE(20)];
}

test('a figure comes as an image, with what was printed', async () => {
  const { call } = await hostOf('code-interpreter-v1');
  const code = 'import matplotlib.pyplot as plt\nprint("before")\nplt.plot([1, 4, 9])\nplt.show()';
  const result = await call('run_code', { code });
  expect(result.text).toMatch(/\nbefore\n\[stockade: Image 1, \d+x\d+\]$/);
  expect(sizeOf(result)[0]).toBe('image/png');
});

test("a page is shown in the sandbox's browser, whole if that is asked, and a failure says why", async () => {
  const { call } = await hostOf('browser');
  const content =
    '<title>Tall</title><body style="margin:0;height:2000px"><h1 style="margin:0">Hello</h1><script>alert(1)</script>';
  await call('write_file', { path: '/tmp/page.html', content });
  const page = await call('screenshot', { url: '/tmp/page.html' });
  expect([page.text, sizeOf(page)[1]]).toEqual([expect.stringContaining('"Tall" at file:///tmp/page.html'), 1280]);
  expect(sizeOf(await call('screenshot', { full_page: true }))).toEqual(['image/png', 1280, 2000]);
  expect(await call('screenshot', { url: 'localhost:8000' })).toMatchObject({
    text: expect.stringContaining('ERR_CONNECTION_REFUSED'),
    isError: true,
  });
});

test('the desktop is started for its first screenshot, and has a link', async () => {
  const { call } = await hostOf('desktop');
  expect(sizeOf(await call('screenshot'))).toEqual(['image/png', 1024, 768]);
  const command = 'flock --nonblock /tmp/.desktop-start-$UID echo free';
  expect((await call('run_command', { command })).text).toContain('free');
  expect((await call('preview', { port: 6080 })).text).toMatch(/^http:\/\/6080-/);
});
