import { type AnyNode, type ImportDeclaration, type Pattern, parse, type VariableDeclaration } from 'acorn';

/** The global that `import()` and `import.meta` become. */
export const MODULES = '__cellModules';

/** A cell as two scripts. Each line stays where it was, so stacks are right. */
export interface CellSource {
  /** What the cell declares, but for functions. Each becomes a property of the global object. */
  variables: string[];
  functionNames: string[];
  /** Declares the cell's functions, which are hoisted. */
  functions: string;
  /** Of an async function that returns the last expression. `__resume` stands between it and all that it awaits. */
  body: string;
}

const blank = (text: string): string => text.replace(/[^\n\r\u2028\u2029]/g, ' ');

function namesIn(pattern: Pattern | null): string[] {
  switch (pattern?.type) {
    case 'Identifier':
      return [pattern.name];
    case 'ObjectPattern':
      return pattern.properties.flatMap((part) => namesIn(part.type === 'Property' ? part.value : part));
    case 'ArrayPattern':
      return pattern.elements.flatMap(namesIn);
    case 'RestElement':
      return namesIn(pattern.argument);
    case 'AssignmentPattern':
      return namesIn(pattern.left);
    default:
      return [];
  }
}

function childrenOf(node: AnyNode): AnyNode[] {
  return Object.values(node)
    .flat()
    .filter((value) => typeof value?.type === 'string');
}

/** Edits are made from the start of the text to its end, as a walk of the tree meets them. */
class Rewriter {
  readonly variables: string[] = [];
  readonly functionNames: string[] = [];
  readonly #code: string;
  #body = '';
  #functions = '';
  #bodyEnd = 0;
  #functionsEnd = 0;

  constructor(code: string) {
    this.#code = code;
  }

  finish(): CellSource {
    this.#insert(this.#code.length, '');
    return {
      variables: this.variables,
      functionNames: this.functionNames,
      functions: this.#functions,
      body: this.#body,
    };
  }

  statement(node: AnyNode, isLast: boolean): void {
    if (node.type === 'ImportDeclaration') this.#import(node);
    else if (node.type === 'ExportAllDeclaration') this.#replace(node.start, node.end, ';');
    else if (node.type === 'ExportNamedDeclaration' || node.type === 'ExportDefaultDeclaration') {
      this.#replace(node.start, node.declaration?.start ?? node.end, ';');
      if (node.declaration) this.statement(node.declaration as AnyNode, false);
    } else if (node.type === 'VariableDeclaration' && !node.kind.endsWith('using')) this.#declare(node, '0,');
    else if (node.type === 'FunctionDeclaration' && node.id) this.#hoist(node, node.id.name);
    else if (node.type === 'ClassDeclaration' && node.id) {
      this.variables.push(node.id.name);
      this.#wrap(node, `;${node.id.name}=`, ';');
    } else if (node.type === 'ExpressionStatement' && isLast) {
      this.#insert(node.start, ';return __resume((');
      this.#visit(node.expression, true);
      const end = this.#code[node.end - 1] === ';' ? node.end - 1 : node.end;
      this.#insert(end, '))');
    } else if (/Statement|Variable/.test(node.type)) this.#visit(node, true);
    // What `export default` had.
    else this.#wrap(node, '(', ');');
  }

  #replace(start: number, end: number, text: string): void {
    const gone = blank(this.#code.slice(start, end));
    const padding = gone.replace(new RegExp(`^ {0,${text.length}}`), '');
    this.#body += this.#code.slice(this.#bodyEnd, start) + text + padding;
    this.#bodyEnd = end;
  }

  #insert(at: number, text: string): void {
    this.#replace(at, at, text);
  }

  #wrap(node: AnyNode, before: string, after: string): void {
    this.#insert(node.start, before);
    this.#visit(node, true);
    this.#insert(node.end, after);
  }

  #hoist(node: AnyNode, name: string): void {
    this.functionNames.push(name);
    this.#insert(node.start, ';');
    const length = this.#body.length;
    this.#visit(node, false);
    this.#insert(node.end, '');
    this.#functions += blank(this.#code.slice(this.#functionsEnd, node.start)) + this.#body.slice(length);
    this.#functionsEnd = node.end;
    this.#body = this.#body.slice(0, length) + blank(this.#code.slice(node.start + 1, node.end));
  }

  /** `const a = 1, { b } = c` becomes `0, a = 1, { b } = c`. */
  #declare(node: VariableDeclaration, keyword: string): void {
    this.#replace(node.start, node.start + node.kind.length, keyword);
    for (const declarator of node.declarations) {
      this.variables.push(...namesIn(declarator.id));
      this.#visitChildren(declarator, true);
      if (!declarator.init && node.kind === 'let') this.#insert(declarator.end, '=void 0');
    }
    // Without it `var a` would call a parenthesis that starts the next line.
    if (keyword && this.#code[node.end - 1] !== ';') this.#insert(node.end, ';');
  }

  #import(node: ImportDeclaration): void {
    const wanted = node.specifiers.map((specifier) => {
      if (specifier.type !== 'ImportSpecifier') return specifier.type === 'ImportDefaultSpecifier' ? 'default' : null;
      return specifier.imported.type === 'Identifier' ? specifier.imported.name : specifier.imported.value;
    });
    const names = node.specifiers.map(({ local }) => local.name);
    this.variables.push(...names);
    const attributes = node.attributes.map(({ start, end }) => this.#code.slice(start, end).replace(/\s+/g, ' '));
    const call = `${MODULES}.bindings(${node.source.raw},${JSON.stringify(wanted)},{with:{${attributes}}})`;
    this.#replace(node.start, node.end, `;[${names}]=await __resume(${call});`);
  }

  #visitChildren(node: AnyNode, isTopLevel: boolean): void {
    let reached = -1;
    for (const child of childrenOf(node).sort((a, b) => a.start - b.start || b.end - a.end)) {
      // A shorthand property is there twice.
      if (child.start < reached) continue;
      reached = child.end;
      const isLoopHead = node.type.startsWith('For') && child !== (node as { body?: unknown }).body;
      if (isTopLevel && child.type === 'VariableDeclaration' && child.kind === 'var') {
        this.#declare(child, isLoopHead ? '' : '0,');
      } else if (isTopLevel && node.type === 'ForOfStatement' && node.await && !isLoopHead) {
        this.#wrap(child, '{await __resume();', '}');
      } else this.#visit(child, isTopLevel);
    }
  }

  /** Awaits inside functions stay as they are, since a function's text may be sent elsewhere to run, as to a browser. */
  #visit(node: AnyNode, isTopLevel: boolean): void {
    if (node.type === 'ImportExpression' || (node.type === 'MetaProperty' && node.meta.name === 'import')) {
      this.#insert(node.start, `${MODULES}.`);
    }
    if (node.type === 'AwaitExpression' && isTopLevel) {
      this.#insert(node.start + 'await'.length, ' __resume(');
      this.#visit(node.argument, true);
      this.#insert(node.end, ')');
    } else this.#visitChildren(node, isTopLevel && !/Function|StaticBlock/.test(node.type));
  }
}

/** Throws acorn's SyntaxError. Declarations become assignments, so a later cell may repeat them. */
export function cellSource(code: string): CellSource {
  const text = code.replace(/^#!/, '//');
  const { body } = parse(text, {
    ecmaVersion: 'latest',
    allowAwaitOutsideFunction: true,
    allowImportExportEverywhere: true,
  });
  const rewriter = new Rewriter(text);
  const last = body.findLast(({ type }) => type !== 'EmptyStatement');
  for (const node of body) rewriter.statement(node, node === last);
  return rewriter.finish();
}
