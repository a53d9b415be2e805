import type { ComponentChildren, InputHTMLAttributes } from 'preact';
import { useId } from 'preact/hooks';
import { StockadeError } from '../../src/core/errors.ts';
import { parseBytes, parseDurationMs } from '../../src/core/units.ts';

/** A form's values, by name. Those left blank are missing. */
export type Values = Record<string, string | undefined>;

export function onValues(take: (values: Values) => unknown): (event: SubmitEvent) => void {
  return (event) => {
    event.preventDefault();
    const entries = [...new FormData(event.target as HTMLFormElement)].filter(([, value]) => value !== '');
    take(Object.fromEntries(entries) as Values);
  };
}

function parsed(parse: (text: string) => number | undefined, what: string, examples: string) {
  return (text: string | undefined): number | undefined => {
    const value = text === undefined ? undefined : parse(text);
    if (text === undefined || value) return value;
    throw new StockadeError('invalid_argument', `"${text}" is not ${what}`, { hint: `Write it as ${examples}.` });
  };
}

export const durationIn = parsed(parseDurationMs, 'a duration', '30m, 2h or 90d');
export const sizeIn = parsed(parseBytes, 'a size', '512MiB or 10GiB');

type FieldProps = Pick<InputHTMLAttributes, 'placeholder' | 'required' | 'inputMode' | 'autoComplete'> & {
  label: string;
  name: string;
  initial?: string;
  secret?: boolean;
  hint?: ComponentChildren;
  /** With these, it is a menu. */
  options?: string[];
};

export function Field({ label, initial, secret, hint, options, ...input }: FieldProps) {
  const id = useId();
  const shared = { id, name: input.name, 'aria-describedby': hint ? `${id}-hint` : undefined };
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {options ? (
        <select {...shared}>
          {options.map((option) => (
            <option key={option} value={option} {...{ defaultSelected: option === initial }}>
              {option || 'any'}
            </option>
          ))}
        </select>
      ) : (
        <input
          {...(secret ? { type: 'password' } : { type: 'text' })}
          autoComplete="off"
          autoCapitalize="off"
          spellcheck={false}
          defaultValue={initial}
          {...input}
          {...shared}
        />
      )}
      {hint && (
        <p id={`${id}-hint`} class="muted small">
          {hint}
        </p>
      )}
    </div>
  );
}
