import { useState } from 'preact/hooks';
import { useTask } from './load.ts';

export type Query = Record<string, string | undefined>;

/** Where the user is. It is all in the address, so that it can be reloaded, shared and gone back to. */
export interface Place {
  segments: string[];
  query: Query;
}

function decoded(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function here(): Place {
  const [path = '', search] = location.hash.slice(1).split(/\?(.*)/s);
  return {
    segments: path.split('/').filter(Boolean).map(decoded),
    query: Object.fromEntries(new URLSearchParams(search)),
  };
}

export function href(segments: string[], query: Query = {}): string {
  const given = Object.entries(query).filter((pair): pair is [string, string] => Boolean(pair[1]));
  return `#/${segments.map(encodeURIComponent).join('/')}${given.length > 0 ? `?${new URLSearchParams(given)}` : ''}`;
}

/** This page, with some of its query changed. */
export const hrefWith = (changes: Query): string => href(here().segments, { ...here().query, ...changes });

export const go = (...segments: string[]): void => location.assign(href(segments));

/** For a filter, which is no step to go back by. */
export const narrow = (changes: Query): void => location.replace(hrefWith(changes));

export function usePlace(): Place {
  const [, setHash] = useState('');
  useTask((signal) => {
    addEventListener('hashchange', () => setHash(location.hash), { signal });
    setHash(location.hash);
  }, null);
  return here();
}
