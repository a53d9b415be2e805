import type { ModelNeed, ProviderTool } from '../../policy/model-rules.ts';
import { DEFAULT_TOOL_USES } from './vocabulary.ts';

/** What a request asks of its provider besides running the model on its text. */
export class Findings {
  readonly #needs = new Map<string, ModelNeed>();
  /** Stored things that it names, each with where. */
  readonly ids = new Map<string, string>();
  images = 0;
  imageBytes = 0;
  /** Tools whose description the provider supplies. */
  builtInTools = 0;
  webSearches: number | undefined;
  /** Definitions of a web search, at any depth. */
  searchTools = 0;
  /** The provider searches the request's own tools. That needs no grant, but runs the model again. */
  searchesTools = false;
  /** These three are as in the ledger's `Extras`. */
  rounds = 0;
  unlimited: string | undefined;
  unpriced: string | undefined;
  /** The provider reads more than the request's size tells: a PDF, or a stored file. */
  isOpenEnded = false;
  hasAudio = false;
  writesCache = false;

  get needs(): ModelNeed[] {
    return [...this.#needs.values()];
  }

  get hasProviderTools(): boolean {
    return this.searchesTools || this.needs.some(({ key, value }) => key === 'providerTools' && value !== 'urls');
  }

  has(tool: ProviderTool): boolean {
    return this.#needs.has(tool);
  }

  need(value: ProviderTool, where: string): void {
    if (!this.has(value)) this.#needs.set(value, { key: 'providerTools', value, where });
    if (value === 'code_execution' || value === 'image_generation') this.unpriced ??= `${value} (${where})`;
    if (value === 'web_search') this.webSearches ??= DEFAULT_TOOL_USES;
  }

  needField(value: string, where = `"${value}"`): void {
    this.#needs.set(`field ${value}`, { key: 'fields', value, where });
  }
}
