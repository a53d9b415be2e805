const create = document.createElement.bind(document);

function styleElement(): HTMLElement {
  const sheet = new CSSStyleSheet();
  const element = create('template');
  document.adoptedStyleSheets.push(sheet);
  element.remove = () => {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((other) => other !== sheet);
    Element.prototype.remove.call(element);
  };
  return Object.defineProperty(element, 'textContent', { set: (rules: string) => sheet.replaceSync(rules) });
}

function setAttribute(this: HTMLElement, name: string, value: string): void {
  if (name === 'style') this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
}

/**
 * xterm.js writes <style> elements and `style` attributes, which the page's policy forbids. This has it use the object
 * model, which only a script can reach. Its own `documentOverride` does not cover all of them.
 */
export function allowScriptedStyles(): void {
  const createElement = (tag: string, options?: ElementCreationOptions): HTMLElement => {
    if (tag === 'style') return styleElement();
    return tag === 'span' ? Object.assign(create(tag, options), { setAttribute }) : create(tag, options);
  };
  Object.assign(document, { createElement });
}
