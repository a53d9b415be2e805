export const ROLES = ['runner', 'approver', 'admin'] as const;
export type Role = (typeof ROLES)[number];

/** The first project. Its admins are the server's operators, and its secrets serve the policies in every project. */
export const FIRST_PROJECT = 'default';

export function isOperator({ role, project }: { role: Role; project: string }): boolean {
  return role === 'admin' && project === FIRST_PROJECT;
}
