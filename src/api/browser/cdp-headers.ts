import { SERVICE_PORTS } from '../../core/service-ports.ts';

/**
 * Chromium answers only to a local name, and opens no WebSocket that has an Origin. Both keep web pages out, which for
 * this request the preview's door has done. `sent` has names and values in turn.
 */
export function cdpHeaders(sent: string[]): string[] {
  const kept = sent.filter((_, index) => sent[index - (index % 2)]?.toLowerCase() !== 'origin');
  return ['Host', `localhost:${SERVICE_PORTS.cdp}`, ...kept];
}
