import type { OutgoingHttpHeaders } from 'node:http';
import { basename } from 'node:path';

/** A guest wrote the file, and it is served from the API's own origin. A browser must never run it. */
export function inertHeaders(path: string): OutgoingHttpHeaders {
  const name = encodeURIComponent(Buffer.from(basename(path)).toString()).replace(/['()*]/g, escape);
  return {
    'Content-Type': 'application/octet-stream',
    'Content-Security-Policy': 'sandbox',
    'Accept-Ranges': 'bytes',
    'Content-Disposition': `attachment; filename*=UTF-8''${name}`,
  };
}

/** One range, whose `first` counts from the end if it is negative. Anything else may be answered with the whole file, says RFC 9110. */
export function parseRange(header: string | undefined): { first: number; last?: number } | undefined {
  const [, first, last] = /^bytes=(\d{0,15})-(\d{0,15})$/.exec(header ?? '') ?? [];
  if (first) return { first: Number(first), last: last ? Number(last) : undefined };
  return last ? { first: -Number(last) || Number.MAX_SAFE_INTEGER } : undefined;
}
