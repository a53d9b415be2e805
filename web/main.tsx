import { render } from 'preact';
import { App } from './shell/app.tsx';
import { applyTheme } from './shell/theme.ts';
import { showControlCharacters } from './text/visible.ts';

showControlCharacters();
applyTheme();
document.body.replaceChildren();
render(<App />, document.body);
