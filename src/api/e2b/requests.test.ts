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
    network: { ...network, allowInternetAccess: false },
  });
});

test.each([
  { timeout: null, metadata: null, envVars: null, network: null, mcp: null },
  { secure: false },
  { autoPause: false, autoResume: { enabled: false }, autoPauseMemory: true },
  { volumeMounts: [], mcp: {}, iam: { tokens: {} } },
  { network: { allowOut: [], rules: {}, maskRequestHost: '' } },
  { someNewField: null },
])('%j asks for nothing, and changes nothing', (fields) => expect(create(fields)).toEqual(create({})));

test.each([
  ['autoPause', { autoPause: true }],
  ['autoPauseMemory', { autoPauseMemory: false }],
  ['autoResume', { autoResume: { enabled: true } }],
  ['volumeMounts', { volumeMounts: [{ name: 'v', path: '/v' }] }],
  ['mcp', { mcp: { search: {} } }],
  ['iam', { iam: { tokens: { cloud: {} } } }],
  ['network.allowOut', { network: { allowOut: ['a.test'] } }],
  ['network.rules', { network: { rules: { 'a.test': [] } } }],
  ['network.egressProxy', { network: { egressProxy: { address: 'proxy.test:1080' } } }],
  ['network.allowPublicTraffic', { network: { allowPublicTraffic: true } }],
  ['network.maskRequestHost', { network: { maskRequestHost: 'a.test' } }],
  ['network.httpsPorts', { network: { httpsPorts: [443] } }],
  ['network.someNewField', { network: { someNewField: 0 } }],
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
  ['network.denyOut.0', { network: { denyOut: ['a.test'] } }],
  ['network.denyOut.0', { network: { denyOut: ['192.0.2.0/33'] } }],
])('%s is named as the fault in %j', (field, fields) => {
  expect(() => create(fields)).toThrow(failure('invalid_argument', `${field}: `));
});
