import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { redacted } from '../core/sensitive.ts';
import { parseConfig } from './load.ts';

const ENV = { AWS_ACCESS_KEY_ID: 'shell-id', AWS_SECRET_ACCESS_KEY: 'shell-secret', AWS_SESSION_TOKEN: 'shell-token' };
const read = (text, env = ENV, dir = '') => parseConfig(`coldStorage: ${text}`, `${dir}/s.yaml`, env).coldStorage;

test('credentials come from variables only if S3 is named, and are never recorded', () => {
  expect(read('')).toEqual({});
  const settings = read('{ s3: { url: "https://s3.example.com/bucket/", prefix: /a//b } }');
  expect(settings.s3).toMatchObject({ url: 'https://s3.example.com/bucket', prefix: 'a/b/', region: 'us-east-1' });
  expect(settings.s3.sessionToken).toEqual({ sensitive: 'shell-token' });
  expect(JSON.stringify(redacted(settings))).not.toContain('shell-');
});

test('files, with a BOM and CRLF, are not mixed with the variables', () => {
  const dir = scratchDirectory();
  for (const name of ['id', 'secret']) writeFileSync(`${dir}/${name}`, `\ufefffile-${name}\r\n\r\n`);
  const text = '{ s3: { url: "https://b.example.com", accessKeyIdFile: id, secretAccessKeyFile: secret } }';
  expect(read(text, ENV, dir).s3).toMatchObject({
    accessKeyId: { sensitive: 'file-id' },
    secretAccessKey: { sensitive: 'file-secret' },
    sessionToken: undefined,
  });
});

test.each([
  ['{ directory: cold }', 'an absolute path'],
  ['{ directory: /cold, s3: { url: "https://b.example.com" } }', 'not both'],
  ['{ s3: { url: "s3://bucket" } }', 'starts with https://'],
  ['{ s3: { url: "http://s3.example.com/b" } }', 'plainHttp'],
  ['{ s3: { url: "https://id:secret@s3.example.com/b" } }', 'and no more'],
  ['{ s3: { url: "https://s3.example.com/b/folder" } }', 'folders go in "prefix"'],
  ['{ s3: { url: "https://b.example.com", prefix: a/../b } }', 'expected folders'],
  ['{ s3: { url: "https://b.example.com" } }', 'or the variable AWS_SECRET_ACCESS_KEY', {}],
])('%s is refused', (text, message, env = ENV) => {
  expect(() => read(text, env)).toThrow(message);
});
