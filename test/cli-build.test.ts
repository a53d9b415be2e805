import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { describe, expect, test } from 'vitest';
import { ofEachProcess, sandboxOn, useServer } from './support/fixtures.ts';
import { useRegistry } from './support/mock-registry.ts';
import { digestOf, dockerSave, HERE, hostProgram, makeImage, tarOf } from './support/oci-image.ts';
import { STOCKADE, until } from './support/server.ts';
import { startSession, terminalSession } from './support/session.ts';
import { useUpstream } from './support/upstream.ts';

const registry = await useRegistry({ login: 'ada:pass:word' });
const site = await useUpstream({ answer: (response) => response.end('fetched\n') });
const server = useServer({
  config: `pools: []
${registry.config}
build: { maxUpload: 16MiB }
policies: { site: { network: [{ allow: site.test, via: "${site.via}" }] } }`,
});

function contextOf(files) {
  const root = fs.mkdtempSync(`${server.home}/context-`);
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(dirname(`${root}/${name}`), { recursive: true });
    fs.writeFileSync(`${root}/${name}`, content);
  }
  return root;
}

async function succeed(args, options) {
  const result = await server.cli(args, options);
  expect(result.status, result.stderr).toBe(0);
  return result;
}

const build = async (cwd, ...args) => (await succeed(['build', ...args], { cwd })).stderr;
const inside = async (template, line) => (await succeed(['run', '--template', template, 'sh', '-c', line])).stdout;

describe('a Dockerfile', () => {
  test('builds with stages, arguments, heredocs and its context, and runs as its last lines say', async () => {
    const root = contextOf({
      Dockerfile: `# syntax=docker/dockerfile:1
ARG BASE=base
FROM $BASE AS maker
ARG WORD=plain TARGETARCH
RUN <<EOF
#!/usr/bin/env python3
import os
open('/made', 'w').write(os.environ['WORD'] + ' ' + os.environ['TARGETARCH'] + '\\n')
EOF
FROM base AS broken
RUN false
FROM base
ENV GREETING="good day" PATH=/opt/bin:$PATH
WORKDIR /app
COPY --from=maker /made .
COPY --chown=user src/ none* ./
COPY linked ./
ADD bundle.tar /app/
COPY --chmod=755 <<'EOF' /opt/bin/greet
#!/bin/sh
echo "$GREETING" "$@" "$(id -un)" "$PWD" "[$WORD]"
EOF
USER nobody
EXPOSE 80
ENTRYPOINT ["greet"]
CMD ["to"]`.replaceAll('\n', '\r\n'),
      '.dockerignore': '**/*.log\n!src/keep.log',
      'src/[id].js': '',
      'src/keep.log': '',
      'src/deep/drop.log': '',
      real: 'real\n',
      'bundle.tar': await tarOf({ unpacked: 'unpacked\n' }),
    });
    fs.symlinkSync('real', `${root}/linked`);
    const log = await build(root, '-t', 'app', '--build-arg', 'WORD=$fancy', '--build-arg', 'TYPO=1');
    expect(log).toContain('--build-arg TYPO has no effect');
    expect(log).toMatch(/stockade run --template app\n$/);
    expect((await succeed(['run', '--template', 'app'])).stdout).toBe('good day to nobody /app []\n');
    expect(await inside('app', 'cat made linked unpacked; find . -user user | sort')).toBe(
      `$fancy ${HERE.architecture}\nreal\nunpacked\n./[id].js\n./deep\n./keep.log\n`,
    );
  });

  test('sends and runs again only what has changed', async () => {
    const root = contextOf({
      'docker/App': 'FROM base\nCOPY a /\nRUN echo ran\nCOPY b /',
      'docker/App.dockerignore': 'b/noise',
      '.dockerignore': '*',
      a: 'one',
      'b/c': '1',
    });
    const again = () => build(root, '-t', 'again', '-f', 'docker/App');
    expect(await again()).toMatch(/sending a .*sending b .*\| ran/s);
    fs.writeFileSync(`${root}/b/noise`, '');
    expect(await again()).toMatch(/^\[1\/5\] FROM base(.* {2}\(cached\)\n){4}/);
    fs.writeFileSync(`${root}/b/c`, '2');
    expect(await again()).toMatch(/^stockade: sending b .*RUN echo ran {2}\(cached\)\n\[4\/5\] COPY b \/\n/s);
    expect(await inside('again', 'cat /a /c')).toBe('one2');
    expect(await build(root, '-f', 'docker/App', '--no-cache')).toContain('| ran');
  });

  test('keeps mounts out of the template, and shares a cache between steps', async () => {
    const Dockerfile = `FROM base
WORKDIR /app
RUN --mount=type=cache,target=/cache --mount=source=lock,target=lock cp lock /cache/kept
RUN --mount=type=cache,target=/cache --mount=type=tmpfs,target=/brief cp /cache/kept result && touch /brief/x`;
    await build(contextOf({ Dockerfile, lock: 'locked\n' }), '-t', 'mounts');
    expect(await inside('mounts', 'cat result; ls; find /cache /brief -type f; true')).toBe('locked\nresult\n');
  });

  test('reaches what its policy allows, and is told the rule for what it does not', async () => {
    const Dockerfile = `FROM base
ADD --checksum=${digestOf('fetched\n')} http://site.test/file /
RUN --network=none ! curl -sfm 5 site.test/never
RUN cat /file; curl -sf http://other.test`;
    const { status, stderr } = await server.cli(['build', '--policy', 'site', contextOf({ Dockerfile })]);
    expect(status).toBe(125);
    expect(stderr).toMatch(/\| fetched\n.*Dockerfile:4: /s);
    expect(stderr).toMatch(/\n {2}To permit it.*allow: other\.test/);
    expect(site.received.map(({ url }) => url)).toEqual(['/file']);
  });

  test('names the line of a step that fails, and shows its output once, as plain text', async () => {
    const Dockerfile = 'FROM base\n\nRUN printf "\\033[31m\\033]52;c;eA==\\007%s%s\\n" bro ken >&2; exit 3';
    const { status, stderr } = await server.cli(['build'], { cwd: contextOf({ Dockerfile }) });
    expect(status).toBe(125);
    expect(stderr).toMatch(/\n {2}\| broken\nstockade: Dockerfile:3: RUN printf .* status 3\n$/);
    expect(stderr).not.toContain('\x1b');
  });

  test('is cancelled by Ctrl-C, and leaves no process and no template', async () => {
    const root = contextOf({ Dockerfile: 'FROM base\nRUN echo begun; sleep 31337' });
    const session = startSession(STOCKADE, ['build', '-t', 'cancelled', root], server.env);
    const isSleeping = () => ofEachProcess('cmdline').some(({ text }) => text === 'sleep\x0031337\0');
    await until(() => isSleeping() && session.errors().includes('| begun'), 'the step');
    session.child.kill('SIGINT');
    expect(await session.status).toBe(130);
    await until(() => !isSleeping(), 'the step to end');
    expect((await succeed(['templates', 'ls'])).stdout).not.toContain('cancelled');
  });

  test('is built by run, which says nothing the second time', async () => {
    const root = contextOf({ Dockerfile: 'FROM base\nWORKDIR /srv\nCOPY a .\nUSER root', a: 'a', b: 'b' });
    const args = [
      'run',
      '--dockerfile',
      `${root}/Dockerfile`,
      '--copy',
      `${root}/b`,
      'sh',
      '-c',
      'cat a b; stat -c%U b',
    ];
    expect(await succeed(args)).toMatchObject({ stdout: 'abroot\n', stderr: expect.stringContaining('COPY a .') });
    expect(await succeed(args)).toMatchObject({ stdout: 'abroot\n', stderr: '' });
  });
});

describe('an image', async () => {
  const config = {
    Entrypoint: ['/bin/sh', '-c'],
    Cmd: ['echo "$MOTTO" in "$PWD"'],
    Env: ['MOTTO=lean'],
    WorkingDir: '/bin',
  };
  const reference = registry.push('acme/lean:1', await makeImage({ layers: [hostProgram('/bin/sh')], config }));

  test("is pulled with a login from stdin or from Docker's config, and not without", async () => {
    const pull = ['build', '-t', 'lean', '--pull', '--image', reference];
    expect(await server.cli(pull)).toMatchObject({ status: 125, stderr: expect.stringContaining('--username') });
    await succeed([...pull, '--username', 'ada', '--password-stdin'], { input: 'pass:word\r\n' });
    const configFor = (host) => ({
      DOCKER_CONFIG: contextOf({
        'config.json': JSON.stringify({ auths: { [host]: { auth: btoa('ada:pass:word') } } }),
      }),
    });
    expect((await server.cli(pull, { env: configFor('other.test') })).status).toBe(125);
    const env = configFor(`https://${registry.name}/v1/`);
    await succeed(pull, { env });
    expect((await succeed(['run', '--image', reference], { env })).stdout).toBe('lean in /bin\n');
  });

  test('comes from a "docker save" file or from stdin, and gives a shell without bash', async () => {
    const saved = await dockerSave(await makeImage({ layers: [hostProgram('/bin/sh')] }));
    const cwd = contextOf({ 'lean.tar': saved });
    const args = ['run', '--image', 'lean.tar', 'sh', '-c', 'echo in'];
    expect((await succeed(args, { cwd })).stdout).toBe('in\n');
    expect(await succeed(args, { cwd })).toMatchObject({ stdout: 'in\n', stderr: '' });
    await succeed(['build', '-t', 'saved', '--archive', '-'], { input: saved });
    expect((await server.cli(['run', '--template', 'saved'])).stderr).toContain('has no ENTRYPOINT or CMD');
    const session = terminalSession(`exec '${STOCKADE}' run -it --template saved`, server.env);
    session.type('echo is-$((6 * 7)); exit 5\n');
    await session.shows('is-42');
    expect(await session.status).toBe(5);
  });
});

test('templates are listed, tagged and deleted', async () => {
  const input = 'FROM base\nENV V=1';
  const { id } = JSON.parse(
    (await succeed(['build', '-f', '-', '-t', 'tool:1', '-t', 'tool', '--json'], { input })).stdout,
  );
  const tags = async () =>
    JSON.parse((await succeed(['templates', 'ls', '--json'])).stdout)
      .find((template) => template.id === id)
      ?.versions.flatMap((version) => version.tags)
      .sort();
  await succeed(['templates', 'tag', 'tool:1', 'stable', 'tool:lts']);
  expect(await tags()).toEqual(['1', 'default', 'lts', 'stable']);
  expect((await succeed(['templates'])).stdout).toMatch(/^tool +\S*stable/m);
  await succeed(['build', '-f', '-', '-t', 'child'], { input: 'FROM tool:stable\nRUN test $V = 1' });
  await succeed(['templates', 'rm', 'tool:lts']);
  expect((await server.cli(['templates', 'rm', 'tool:default'])).stderr).toContain('give only its name');
  expect(await tags()).toEqual(['1', 'default', 'stable']);
  expect(await server.cli(['templates', 'rm', 'none', 'tool'])).toMatchObject({ status: 125, stdout: 'tool\n' });
  expect(await tags()).toBeUndefined();
});

test('run mounts volumes, and one marked ro takes no write', async () => {
  await succeed(['volumes', 'create', 'notes']);
  await succeed(['run', '--volume', 'notes:/notes', 'sh', '-c', 'echo kept > /notes/a']);
  expect(await server.cli(['run', '--volume', 'notes:/n:ro', 'sh', '-c', 'cat /n/a; touch /n/b'])).toEqual({
    status: 1,
    stdout: 'kept\n',
    stderr: expect.stringContaining('Read-only'),
  });
});

test.each([
  ['build sub', 'There is no Dockerfile in'],
  ['build Dockerfile', 'is not a directory'],
  ['build', "Dockerfile:2: missing is not in the build's context"],
  ['build -f Large', 'Large:2: With sub/large, the files are larger than 16MiB'],
  ['build --archive sub/large', 'larger than 16MiB'],
  ['build --image ./none.tar', 'There is no file ./none.tar'],
  ['build --image a --target b', 'cannot be used with'],
  ['build name --tools git', 'follows -t'],
  ['build -t a -t b', 'one name'],
  ['build --image a --username b', '--password-stdin'],
  ['run --volume ./here:/there true', 'use --copy'],
  ['run --volume notes:there true', 'absolute path'],
  ['run --template a --image b true', 'cannot be used with'],
])('%s is refused', async (line, message) => {
  const cwd = contextOf({ Dockerfile: 'FROM base\nCOPY missing /', Large: 'FROM base\nCOPY . /', 'sub/large': '' });
  fs.truncateSync(`${cwd}/sub/large`, 2 ** 36);
  expect(await server.cli(line.split(' '), { cwd })).toEqual({
    status: 125,
    stdout: '',
    stderr: expect.stringContaining(message),
  });
});

test('a build does not take the name of a snapshot, which would delete it', async () => {
  const sandbox = await sandboxOn(server);
  await sandbox.files.write('/tmp/work', 'only here');
  await sandbox.createSnapshot({ name: 'kept' });
  const cwd = contextOf({ Dockerfile: 'FROM base\n' });
  const refused = await server.cli(['build', '-t', 'Kept'], { cwd });
  expect(refused).toMatchObject({ status: 125, stderr: expect.stringContaining('kept is a snapshot') });
  await build(cwd, '-t', 'kept:v2');
  expect(await inside('kept', 'cat /tmp/work')).toBe('only here');
});
