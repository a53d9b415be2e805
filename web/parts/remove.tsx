import type { ComponentChildren } from 'preact';
import { admin } from '../api/call.ts';
import { Ask } from './dialog.tsx';

interface RemoveProps {
  verb?: string;
  name: string;
  route: string;
  /** What is lost. */
  children: ComponentChildren;
}

export function Remove({ verb = 'Delete', name, route, children }: RemoveProps) {
  return (
    <Ask label={verb} look="danger small" title={`${verb} ${name}?`} onSubmit={() => admin('DELETE', route)}>
      <p>{children}</p>
    </Ask>
  );
}
