import type { PolicyJson } from '../../../src/api/dashboard/policy-list-routes.ts';
import { isOperator } from '../../../src/core/roles.ts';
import { formatDuration } from '../../../src/core/units.ts';
import { Facts, Page, Section } from '../../parts/page.tsx';
import { Await, Badge, Empty } from '../../parts/status.tsx';
import { Table } from '../../parts/table.tsx';
import { Ref, Tags } from '../../parts/text.tsx';
import { SLOW_MS, useAdmin } from '../../state/load.ts';
import { useKey } from '../../state/viewer.ts';
import { budgetText, bytes, count, plural } from '../../text/format.ts';
import { LayerReview } from './review.tsx';
import { TryRequest } from './try-request.tsx';

const sizeOf = ({ limits }: PolicyJson): string =>
  `${limits.cpus} CPU, ${bytes(limits.memoryBytes)}, ${bytes(limits.diskBytes)} disk`;

const filesOf = ({ filesystem: { root, sudo } }: PolicyJson): string => `${root}, ${sudo ? 'with' : 'no'} sudo`;

export function Policies() {
  const lead = (
    <>
      They are written in <code>stockade.yaml</code>, and take effect with <code>stockade reload</code>.
    </>
  );
  return (
    <Page title="Policies" lead={lead}>
      <Await of={useAdmin<PolicyJson[]>('/policies', SLOW_MS)}>
        {(policies) => (
          <Table
            label="Policies"
            rows={policies}
            columns={{
              Policy: ({ id, isDefault }) => (
                <>
                  <Ref to="policies" id={id} /> {isDefault && <Tags of={['your default']} />}
                </>
              ),
              Tier: ({ tier }) => tier,
              Rules: ({ rules }) => (rules.length > 0 ? plural(rules.length, 'rule') : 'none'),
              Limits: sizeOf,
              Root: filesOf,
              Previews: ({ previews }) => previews,
            }}
            empty={<Empty title="This key may use no policy" />}
          />
        )}
      </Await>
    </Page>
  );
}

function Terms({ policy }: { policy: PolicyJson }) {
  const { id, tier, limits, previews, deploy, unmatched, callerMayAllow, budget, rules } = policy;
  return (
    <>
      <Facts
        of={{
          Tier: tier,
          Limits: sizeOf(policy),
          Processes: count(limits.processes),
          Lifetime: formatDuration(limits.lifetimeMs),
          Root: filesOf(policy),
          Previews: previews,
          Deploy: deploy,
          Budget: budgetText(budget),
          'A caller may add': callerMayAllow.length > 0 && <Tags of={callerMayAllow} />,
        }}
      />
      <Section
        title="Rules"
        lead={`Deny beats ask, which beats allow. ${unmatched === 'ask' ? 'Other public hosts need approval' : 'All else is denied'}.`}
      >
        <Table
          label="Rules"
          rows={rules}
          columns={{
            Target: ({ target }) => <span class="mono">{target}</span>,
            Verdict: ({ verdict }) => <Badge of={verdict} />,
            Kind: ({ kind }) => kind,
            Terms: ({ conditions }) => conditions.length > 0 && <Tags of={conditions} />,
            Rule: ({ id }) => <span class="mono muted">{id}</span>,
          }}
          empty={<Empty title="It opens nothing" />}
        />
      </Section>
      <TryRequest under={{ policy: id }} />
    </>
  );
}

export function Policy({ id }: { id: string }) {
  const mayReview = isOperator(useKey());
  return (
    <Page title={id} within="Policies">
      <Await of={useAdmin<PolicyJson[]>('/policies', SLOW_MS)}>
        {(policies) => {
          const policy = policies.find((each) => each.id === id);
          if (!policy) return <Empty title="There is no such policy, or this key may not use it" />;
          return (
            <>
              <Terms policy={policy} />
              {mayReview && <LayerReview policy={id} />}
            </>
          );
        }}
      </Await>
    </Page>
  );
}
