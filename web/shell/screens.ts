import type { ComponentType } from 'preact';
import type { Role } from '../../src/core/roles.ts';
import type { IconName } from '../parts/icon.tsx';
import { Approvals } from '../screens/approvals/inbox.tsx';
import { Audit } from '../screens/audit.tsx';
import { Deployment, Deployments } from '../screens/deployments.tsx';
import { Keys } from '../screens/keys.tsx';
import { Policies, Policy } from '../screens/policies/policies.tsx';
import { Sandboxes } from '../screens/sandboxes/list.tsx';
import { Sandbox } from '../screens/sandboxes/sandbox.tsx';
import { Secrets } from '../screens/secrets.tsx';
import { Session, Sessions } from '../screens/sessions.tsx';
import { Snapshots } from '../screens/snapshots.tsx';
import { Spend } from '../screens/spend.tsx';
import { Template, Templates } from '../screens/templates.tsx';
import { Volumes } from '../screens/volumes.tsx';

export interface Screen {
  /** In small letters, it is the first segment of the address. */
  name: string;
  group: string;
  icon: IconName;
  roles: Role[];
  All: ComponentType;
  /** For an address with an id. */
  One?: ComponentType<{ id: string; view?: string }>;
}

const RUN: Role[] = ['runner', 'admin'];

export const SCREENS: Screen[] = [
  { name: 'Sandboxes', group: 'Run', icon: 'sandbox', roles: RUN, All: Sandboxes, One: Sandbox },
  { name: 'Sessions', group: 'Run', icon: 'session', roles: RUN, All: Sessions, One: Session },
  { name: 'Deployments', group: 'Run', icon: 'deployment', roles: RUN, All: Deployments, One: Deployment },
  { name: 'Approvals', group: 'Watch', icon: 'approval', roles: ['approver', 'admin'], All: Approvals },
  { name: 'Audit', group: 'Watch', icon: 'search', roles: ['admin'], All: Audit },
  { name: 'Spend', group: 'Watch', icon: 'spend', roles: RUN, All: Spend },
  { name: 'Templates', group: 'Store', icon: 'template', roles: RUN, All: Templates, One: Template },
  { name: 'Snapshots', group: 'Store', icon: 'snapshot', roles: RUN, All: Snapshots },
  { name: 'Volumes', group: 'Store', icon: 'volume', roles: RUN, All: Volumes },
  { name: 'Policies', group: 'Guard', icon: 'policy', roles: RUN, All: Policies, One: Policy },
  { name: 'Secrets', group: 'Guard', icon: 'secret', roles: RUN, All: Secrets },
  { name: 'Keys', group: 'Guard', icon: 'key', roles: ['admin'], All: Keys },
];
