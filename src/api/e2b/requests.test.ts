import { expect, test } from 'vitest';
import { parseInput } from '../../core/parse.ts';
import { newSandbox, toCreateRequest } from './requests.ts';

const create = (fields) => toCreateRequest(parseInput(newSandbox, { templateID: 'base', ...fields }, 'It'), 15_000);
const failure = (code, text) => expect.objectContaining({ code, message: expect.stringContaining(text) });

test('a request is put in our own terms', () => {
  const metadata = { 'stockade.policy': 'strict', team: 'x' };
  const network = { denyOut: ['0.0.0.0/0', '192.0.2.1', '::/0', '2001:db8::1'], allowPublicTraffic: false };
  expect(create({ timeout: 60, metadata, envVars: { A: '' }, allow_internet_access: false, network })).toEqual({
    template: 'base',
    policy: 'strict',
    timeoutMs: 60_000,
    defaultTimeoutMs: 15_000,
    env: { A: '' },
    metadata,
    lifecycle: { onTimeout: 'kill', autoResume: false },
    network: { ...network, allowInternetAccess: false },
  });
});

test.each([
  { timeout: null, metadata: null, envVars: null, network: null, mcp: null },
  { secure: false },
  { autoPause: false, autoResume: { enabled: false }, autoPauseMemory: true },
  { volumeMounts: null, mcp: {}, iam: {} },
  { network: { allowOut: null, rules: null, egressProxy: null } },
  { someNewField: null },
])('%j asks for nothing, and changes nothing', (fields) => expect(create(fields)).toEqual(create({})));

test.each([
  ['mcp', { mcp: { search: {} } }],
  ['cpuCount', { cpuCount: 8 }],
  ['metadata.stockade.polcy', { metadata: { 'stockade.polcy': 'strict' } }],
  ['metadata.Stockade.Policy', { metadata: { 'Stockade.Policy': 'strict' } }],
])('%s is refused by name, and never ignored', (field, fields) => {
  expect(() => create(fields)).toThrow(failure('unsupported', `"${field}" is not supported`));
});

test.each([
  ['templateID', { templateID: '' }],
  ['timeout', { timeout: -1 }],
  ['timeout', { timeout: 1.5 }],
  ['timeout', { timeout: '60' }],
  ['metadata.a', { metadata: { a: 1 } }],
  ['envVars.A=B', { envVars: { 'A=B': 'c' } }],
  ['envVars.A', { envVars: { A: 'x\0y' } }],
  ['network', { network: { someNewField: 0 } }],
  ['network.denyOut.0', { network: { denyOut: [1] } }],
  ['network.httpsPorts.0', { network: { httpsPorts: [49_983] } }],
  ['network.maskRequestHost', { network: { maskRequestHost: 'a.test\r\nX: y' } }],
  ['network.rules.a.0.transform', { network: { rules: { a: [{ transform: { body: 'x' } }] } } }],
  ['iam.tokens.cloud.tokenType', { iam: { tokens: { cloud: { audience: 'a', tokenType: 'x509' } } } }],
])('%s is named as the fault in %j', (field, fields) => {
  expect(() => create(fields)).toThrow(failure('invalid_argument', `${field}: `));
});
