import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { useUpstream } from './upstream.ts';

const digest = (algorithm, bytes, encoding = 'hex') => createHash(algorithm).update(bytes).digest(encoding);

/** What `command` writes to `out`, in a directory that has these files. */
function packed(files, command) {
  const dir = mkdtempSync(`${tmpdir()}/stockade-test-`);
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(`${dir}/${name}`), { recursive: true });
    writeFileSync(`${dir}/${name}`, text);
  }
  execFileSync('sh', ['-ec', command], { cwd: dir, stdio: 'pipe' });
  const bytes = readFileSync(`${dir}/out`);
  rmSync(dir, { recursive: true });
  return bytes;
}

/** A package whose value is its name. `origin` is where its tarball is said to be, if not at the Host that was asked. */
export function npmPackage(prefix, name, origin) {
  const manifest = { name, version: '1.0.0' };
  const files = { 'package/package.json': JSON.stringify(manifest), 'package/index.js': `module.exports = '${name}'` };
  const bytes = packed(files, 'tar czf out package');
  const path = `${prefix}${name}/-/1.0.0.tgz`;
  const integrity = `sha512-${digest('sha512', bytes, 'base64')}`;
  return {
    [path]: bytes,
    [prefix + name.replace('/', '%2f')]: (asked) => {
      const versions = { '1.0.0': { ...manifest, dist: { tarball: (origin ?? asked) + path, integrity } } };
      return JSON.stringify({ name, 'dist-tags': { latest: '1.0.0' }, versions });
    },
  };
}

/** A module that prints its name, laid out as Nexus does. */
export function pipPackage(prefix, name) {
  const info = `${name}-1.0.dist-info`;
  const files = {
    [`${name}.py`]: `print('${name}')`,
    [`${info}/METADATA`]: `Metadata-Version: 2.1\nName: ${name}\nVersion: 1.0\n`,
    [`${info}/WHEEL`]: 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
    [`${info}/RECORD`]: '',
  };
  const wheel = `${name}-1.0-py3-none-any.whl`;
  return {
    [`${prefix}simple/${name}/`]: `<!DOCTYPE html><a href="../../packages/${wheel}">${wheel}</a>`,
    [`${prefix}packages/${wheel}`]: packed(files, `python3 -m zipfile -c out ${name}.py ${info}`),
  };
}

/** An unsigned archive with one package, which holds /opt/NAME. */
export function aptArchive(prefix, name) {
  const control = `Package: ${name}\nVersion: 1.0+a~1\nArchitecture: all\nMaintainer: T <t@a.test>\nDescription: test\n`;
  const deb = packed({ 'root/DEBIAN/control': control, [`root/opt/${name}`]: name }, 'dpkg-deb -Zgzip -b root out');
  const index = `${control}Filename: pool/${name}_1.0+a~1.deb\nSize: ${deb.length}\nSHA256: ${digest('sha256', deb)}\n`;
  const release =
    'Codename: trixie\nDate: Mon, 01 Jan 2024 00:00:00 UTC\nArchitectures: all\nComponents: main\nSHA256:\n';
  return {
    [`${prefix}dists/trixie/Release`]: `${release} ${digest('sha256', index)} ${index.length} main/binary-all/Packages\n`,
    [`${prefix}dists/trixie/main/binary-all/Packages`]: index,
    [`${prefix}pool/${name}_1.0%2ba%7e1.deb`]: deb,
  };
}

/** Serves `files` by their exact targets. A value that is a URL is a redirect. */
export function useRegistry(files, options = {}) {
  const answer = (response, { url, headers }) => {
    const file = files[url];
    if (file instanceof URL) return response.writeHead(302, { Location: file.href }).end();
    const origin = `${options.tls ? 'https' : 'http'}://${headers.host ?? headers[':authority']}`;
    response.statusCode = file ? 200 : 404;
    response.setHeader('Content-Type', url.endsWith('/') ? 'text/html' : 'application/octet-stream');
    response.end(typeof file === 'function' ? file(origin) : (file ?? ''));
  };
  return useUpstream({ ...options, answer });
}
