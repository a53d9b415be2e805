import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, statSync } from 'node:fs';

export const newValue = () => `v-${randomBytes(16).toString('hex')}`;

/** A new API key, a runner's unless `fields` say otherwise. */
export async function keyOf(server, fields = {}) {
  return (await server.api('POST', '/stockade/v1/keys', { body: fields })).body.key;
}

/** Gives the secret with its value, or throws the server's refusal. */
export async function setSecret(server, name, { value = newValue(), ...fields }, key = server.key) {
  const { status, body } = await server.api('PUT', `/stockade/v1/secrets/${name}`, { body: { value, ...fields }, key });
  if (status !== 200) throw new Error(body.message);
  return { ...body, value };
}

export function filesHolding(dir, ...texts) {
  const files = readdirSync(dir, { recursive: true }).filter((name) => statSync(`${dir}/${name}`).isFile());
  return files.filter((name) => texts.some((text) => readFileSync(`${dir}/${name}`).includes(text)));
}
