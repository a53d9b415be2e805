export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

const BYTE_UNITS = new Map([['b', 1]]);
for (const [index, prefix] of ['k', 'm', 'g', 't'].entries()) {
  for (const binary of [prefix, `${prefix}i`, `${prefix}ib`]) BYTE_UNITS.set(binary, 1024 ** (index + 1));
  BYTE_UNITS.set(`${prefix}b`, 1000 ** (index + 1));
}

const TIME_UNITS = new Map([
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['m', 60_000],
  ['s', 1000],
  ['ms', 1],
]);

function parseQuantity(text: string, units: Map<string, number>): number | undefined {
  const [, digits, unit] = /^(\d+(?:\.\d+)?) *([a-z]+)$/.exec(text.trim().toLowerCase()) ?? [];
  const value = Math.round(Number(digits) * (units.get(unit ?? '') ?? Number.NaN));
  return Number.isSafeInteger(value) ? value : undefined;
}

/** `512MiB`, `512m` and `512Mi` are powers of 1024, `512MB` of 1000. A bare number is ambiguous and is not read. */
export function parseBytes(text: string): number | undefined {
  return parseQuantity(text, BYTE_UNITS);
}

/** `90s`, `5m`, `1.5h`, `30d`, or several, as in `1h30m`. */
export function parseDurationMs(text: string): number | undefined {
  let total = 0;
  for (const part of text.trim().split(/(?<=[a-z]) *(?=\d)/i)) total += parseQuantity(part, TIME_UNITS) ?? Number.NaN;
  return Number.isSafeInteger(total) ? total : undefined;
}

export function formatBytes(bytes: number): string {
  for (const [name, size] of Object.entries({ GiB, MiB, KiB })) {
    if (bytes >= size) return `${Number((bytes / size).toFixed(2))}${name}`;
  }
  return `${bytes}B`;
}

/** For a size that a person may copy into a policy: it reads back as the same number. */
export function formatExactBytes(bytes: number): string {
  const inUnits = [`${bytes / 1e9}GB`, `${bytes / MiB}MiB`, `${bytes / 1e6}MB`].filter((text) => !text.includes('.'));
  return [formatBytes(bytes), ...inUnits].find((text) => parseBytes(text) === bytes) ?? `${bytes}B`;
}

export function formatDuration(ms: number): string {
  let rest = Math.round(ms);
  let text = '';
  for (const [name, size] of TIME_UNITS) {
    if (rest >= size) text += `${Math.floor(rest / size)}${name}`;
    rest %= size;
  }
  return text || '0s';
}
