import type { ToolServer } from '../../config/tools-section.ts';
import { StockadeError } from '../../core/errors.ts';
import { PostFailure } from '../../core/post.ts';
import type { Pins } from './pins.ts';
import type { Offer } from './tool.ts';
import type { Upstreams, User } from './upstreams.ts';

/** Only the first two are given to agents. The operator wrote a `configured` tool, so it needs no pin. */
export const TOOL_STATES = ['pinned', 'configured', 'changed', 'new', 'unusable', 'missing', 'unreachable'] as const;
export type ToolState = (typeof TOOL_STATES)[number];

export const isGiven = (state: ToolState): boolean => state === 'pinned' || state === 'configured';

/** What the servers offer now, beside what was pinned. Nothing is cached, since a server need not announce a change. */
export class Catalogue {
  readonly upstreams: Upstreams;
  readonly pins: Pins;

  constructor(upstreams: Upstreams, pins: Pins) {
    this.upstreams = upstreams;
    this.pins = pins;
  }

  /** It asks in the user's own session, which is where a call would go. */
  async offersOf(user: User, server: ToolServer): Promise<Offer[]> {
    try {
      const offers = await this.upstreams.of(user, server).list();
      if ('mcp' in server) await this.pins.observe(server, offers);
      return offers;
    } catch (error) {
      if (!(error instanceof PostFailure)) throw error;
      throw new StockadeError('unavailable', `The tool server "${server.name}" gave no list: ${error.message}`);
    }
  }

  stateOf(server: ToolServer, offer: Offer): ToolState {
    if (offer.problem) return 'unusable';
    return 'mcp' in server ? this.pins.stateOf(offer) : 'configured';
  }
}
