import type { CopySources } from '../../channel/protocol.ts';
import { Selector } from './copy-sources.ts';
import { Packer, walkReadingAhead } from './packer.ts';
import type { SourcePattern } from './source-pattern.ts';
import { textOf } from './tar-entry.ts';
import { nameOf, type Tree } from './tree.ts';

/** As in Docker, a link that a source names is followed, inside the tree. One that leads nowhere stays a link. */
function* matches(tree: Tree, pattern: SourcePattern): Generator<{ path: string; real: string }> {
  const pending = [{ path: '', real: '', states: pattern.start }];
  for (let next = pending.pop(); next; next = pending.pop()) {
    if (pattern.isMatch(next.states)) yield next;
    else if (tree.stat(next.real)?.isDirectory()) {
      for (const child of tree.children(next.real).reverse()) {
        const name = nameOf(child);
        const states = pattern.step(next.states, textOf(name));
        if (states.length === 0) continue;
        const followed = pattern.namesExactly(next.states, textOf(name)) ? tree.resolve(child) : child;
        const real = tree.isLive(followed) || !tree.stat(followed) ? child : followed;
        pending.push({ path: `${next.path}/${name}`, real, states });
      }
    }
  }
}

/** An archive of what the sources match, under the names by which they match it. */
export function* packPaths(tree: Tree, request: CopySources): Generator<Buffer> {
  const selector = new Selector(request);
  const packer = new Packer(tree, { isRawLayer: false });
  const found = selector.sources.flatMap((source) => {
    const tops = [...matches(tree, source.pattern)];
    source.matched = tops.length > 0;
    return tops;
  });
  selector.requireMatches();
  const packed = new Set<string>();
  for (const top of found) {
    for (const { path: real, stats } of walkReadingAhead(tree, top.real)) {
      const path = top.path + real.slice(top.real.length);
      if (packed.has(path)) continue;
      if (found.length > 1) packed.add(path);
      if (selector.select(path, stats.isDirectory()).length > 0) yield* packer.add(path, real, stats);
      // It is excluded, and the other side must still find that its source matched.
      else if (real === top.real) yield* packer.mention(path, stats);
    }
  }
  yield* packer.finish();
}
