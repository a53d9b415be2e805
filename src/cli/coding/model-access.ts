import type { PolicyGrants } from '../../api/admin/grant-routes.ts';
import { StockadeError } from '../../core/errors.ts';
import type { AgentKind } from './agent-kind.ts';

interface Choices {
  model?: string;
  providerKey?: Record<string, string>;
  env?: Record<string, string>;
}

/** Finds which provider the agent will call, and the caller's key for it. It refuses what could only fail later. */
export function modelAccess(
  kind: AgentKind,
  grants: PolicyGrants,
  { model, providerKey, env }: Choices,
): { providerKeys: Record<string, string>; isForeignModel: boolean } {
  const { title, keyVariable } = kind;
  if (env?.[keyVariable] !== undefined) {
    throw new StockadeError('invalid_argument', `-e would put ${keyVariable} inside the sandbox`, {
      hint: 'Leave it out: the key is read from your environment, and stays outside.',
    });
  }
  const usable = grants.providers.filter(({ api }) => api === kind.provider);
  const named = usable.find(({ name }) => model?.toLowerCase().startsWith(`${name}/`));
  const provider = named ?? usable.find(({ name }) => name === kind.provider);
  if (!provider) {
    throw new StockadeError('denied', `The policy "${grants.policy}" allows no model of ${kind.provider}'s`, {
      hint: usable[0]
        ? `Name another with --model ${usable[0].name}/NAME.`
        : `Use another --policy, or add:  models: { allow: ["${kind.provider}/*"] }`,
    });
  }
  const isForeignModel = provider.name !== kind.provider;
  const key = providerKey?.[provider.name] ?? (isForeignModel ? undefined : process.env[keyVariable]?.trim());
  if (key) return { providerKeys: { [provider.name]: key }, isForeignModel };
  if (!provider.needsKey) return { providerKeys: {}, isForeignModel };
  const how = isForeignModel ? `Add --provider-key ${provider.name}=VARIABLE` : `Set ${keyVariable}`;
  throw new StockadeError(
    'unauthenticated',
    `${title} needs an API key, and the policy "${grants.policy}" offers none of the server's`,
    {
      hint: `${how}. The key stays outside the sandbox.`,
    },
  );
}
