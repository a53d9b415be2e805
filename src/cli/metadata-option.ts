import { InvalidArgumentError, Option } from 'commander';
import type { MetadataFilter } from '../core/metadata-filter.ts';

export function metadataOption(): Option {
  return new Option('--metadata <key=value>', 'only those with this metadata; repeat it, and all must match').argParser(
    (text, earlier: MetadataFilter = []): MetadataFilter => {
      const [key, value] = text.split(/=(.*)/s);
      if (!key || value === undefined) throw new InvalidArgumentError('Expected KEY=VALUE.');
      return [...earlier, [key, value]];
    },
  );
}
