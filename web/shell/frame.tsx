import { useEffect, useErrorBoundary, useRef, useState } from 'preact/hooks';
import type { Approval } from '../../src/approvals/approval.ts';
import { StockadeError } from '../../src/core/errors.ts';
import { signOut } from '../api/sign-in.ts';
import { Icon } from '../parts/icon.tsx';
import { Page } from '../parts/page.tsx';
import { Empty, Problem } from '../parts/status.tsx';
import { LIVE_MS, useAdmin } from '../state/load.ts';
import { href, usePlace } from '../state/place.ts';
import { useKey } from '../state/viewer.ts';
import { SCREENS, type Screen } from './screens.ts';
import { chooseTheme, chosenTheme, THEMES } from './theme.ts';

const pathOf = ({ name }: Screen): string => name.toLowerCase();

function Waiting() {
  const { length } = useAdmin<Approval[]>('/approvals', LIVE_MS).data ?? [];
  return length > 0 && <span class="count">{length}</span>;
}

function Menu({ screens, current, onPick }: { screens: Screen[]; current: Screen | undefined; onPick(): void }) {
  return (
    <nav aria-label="Main">
      {[...new Set(screens.map(({ group }) => group))].map((group) => (
        <ul key={group} aria-label={group}>
          {screens
            .filter((screen) => screen.group === group)
            .map((screen) => (
              <li key={screen.name}>
                <a
                  href={href([pathOf(screen)])}
                  aria-current={screen === current ? 'page' : undefined}
                  onClick={onPick}
                >
                  <Icon name={screen.icon} />
                  {screen.name}
                  {screen.name === 'Approvals' && <Waiting />}
                </a>
              </li>
            ))}
        </ul>
      ))}
    </nav>
  );
}

function Account({ version }: { version: string }) {
  const { id, name, role, project } = useKey();
  const [theme, setTheme] = useState(chosenTheme);
  const pick = (chosen: string): void => {
    chooseTheme(chosen);
    setTheme(chosen);
  };
  return (
    <div class="account">
      <div title={`Stockade ${version}`}>
        <strong>{name || id}</strong>
        <p class="muted small">
          {role} in {project}
        </p>
      </div>
      <div class="row spread">
        <select class="small" aria-label="Theme" value={theme} onChange={(event) => pick(event.currentTarget.value)}>
          {THEMES.map((each) => (
            <option key={each}>{each}</option>
          ))}
        </select>
        <button type="button" class="small" onClick={signOut}>
          Sign out
        </button>
      </div>
    </div>
  );
}

function Content({ screen, id, view }: { screen: Screen | undefined; id?: string; view?: string }) {
  const [failure] = useErrorBoundary();
  const { role } = useKey();
  if (failure) {
    const cause = `This page failed: ${StockadeError.from(failure).message}`;
    return <Problem error={new StockadeError('internal', cause, { hint: 'Reload it.' })} />;
  }
  if (screen?.roles.includes(role)) return id && screen.One ? <screen.One id={id} view={view} /> : <screen.All />;
  return (
    <Page title={screen?.name ?? 'Not found'}>
      <Empty title={screen ? `This needs a key with the role ${screen.roles.join(' or ')}` : 'There is no such page'} />
    </Page>
  );
}

export function Frame({ version }: { version: string }) {
  const { role } = useKey();
  const [name, id, view] = usePlace().segments;
  const [isMenuOpen, setMenuOpen] = useState(false);
  const main = useRef<HTMLElement>(null);
  const offered = SCREENS.filter(({ roles }) => roles.includes(role));
  const screen = name === undefined ? offered[0] : SCREENS.find((each) => pathOf(each) === name);
  const page = `${screen?.name} ${screen?.One && id}`;
  const shown = useRef(page);
  useEffect(() => {
    if (shown.current === page) return;
    shown.current = page;
    scrollTo(0, 0);
    main.current?.focus({ preventScroll: true });
  }, [page]);
  return (
    <div class="frame">
      <header class={isMenuOpen ? 'side open' : 'side'}>
        <button type="button" class="skip" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <div class="row spread">
          <a class="brand" href={href([])}>
            <img src="web-icon.svg" alt="" width="24" height="24" />
            Stockade
          </a>
          <button type="button" class="menu" aria-expanded={isMenuOpen} onClick={() => setMenuOpen(!isMenuOpen)}>
            <Icon name="menu" />
            Menu
          </button>
        </div>
        <Menu screens={offered} current={screen} onPick={() => setMenuOpen(false)} />
        <Account version={version} />
      </header>
      <main ref={main} class="stack" tabIndex={-1}>
        <Content key={page} screen={screen} id={id} view={view} />
      </main>
    </div>
  );
}
