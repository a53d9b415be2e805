const ITEM = 'stockade.theme';

export const THEMES = ['system', 'light', 'dark'];

export const chosenTheme = (): string => localStorage.getItem(ITEM) ?? 'system';

export function applyTheme(): void {
  document.documentElement.dataset.theme = chosenTheme();
}

export function chooseTheme(theme: string): void {
  localStorage.setItem(ITEM, theme);
  applyTheme();
}
