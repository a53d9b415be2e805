import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import { count } from '../text/format.ts';

export const PAGE_ROWS = 50;

interface TableProps<Row> {
  label: string;
  rows: Row[];
  columns: Record<string, false | ((row: Row) => ComponentChildren)>;
  /** The columns that hold figures. */
  figures?: string[];
  actions?(row: Row): ComponentChildren;
  empty: ComponentChildren;
}

export function Pager({ offset, total, onMove }: { offset: number; total: number; onMove(offset: number): void }) {
  if (total <= PAGE_ROWS && offset === 0) return null;
  const end = Math.min(offset + PAGE_ROWS, total);
  return (
    <div class="row end">
      <span class="muted">
        {count(Math.min(offset + 1, end))}–{count(end)} of {count(total)}
      </span>
      <button type="button" disabled={offset === 0} onClick={() => onMove(Math.max(0, offset - PAGE_ROWS))}>
        Previous
      </button>
      <button type="button" disabled={end === total} onClick={() => onMove(end)}>
        Next
      </button>
    </div>
  );
}

/** On a phone, each row is a card. */
export function Table<Row extends { id: string | number }>({
  label,
  rows,
  columns,
  figures = [],
  actions,
  empty,
}: TableProps<Row>) {
  const [wanted, setOffset] = useState(0);
  if (rows.length === 0) return empty;
  const offset = wanted < rows.length ? wanted : 0;
  const shown = Object.entries(columns).flatMap(([name, cell]) =>
    cell ? { name, cell, look: figures.includes(name) ? 'figure' : undefined } : [],
  );
  return (
    <>
      <div class="card table">
        <table aria-label={label}>
          <thead>
            <tr>
              {shown.map(({ name, look }) => (
                <th key={name} class={look}>
                  {name}
                </th>
              ))}
              {actions && (
                <th>
                  <span class="unseen">Actions</span>
                </th>
              )}
            </tr>
          </thead>
          <tbody>
            {rows.slice(offset, offset + PAGE_ROWS).map((row) => (
              <tr key={row.id}>
                {shown.map(({ name, cell, look }) => (
                  <td key={name} class={look} data-label={name}>
                    {cell(row) || undefined}
                  </td>
                ))}
                {actions && <td class="actions">{actions(row)}</td>}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <Pager offset={offset} total={rows.length} onMove={setOffset} />
    </>
  );
}
