import { GUEST_USER } from '../../core/host-paths.ts';
import type { ImageRecipe } from './recipe.ts';

const PYTHON_LIBRARIES = [
  ...['ipython', 'jupyter-client'],
  ...['numpy', 'pandas', 'scipy', 'sklearn', 'sympy', 'networkx'],
  ...['matplotlib', 'seaborn', 'plotly', 'pil'],
  // What pandas asks for to read and write spreadsheets, HTML and Markdown.
  ...['openpyxl', 'xlrd', 'xlsxwriter', 'lxml', 'bs4', 'jinja2', 'tabulate'],
  ...['requests', 'yaml', 'tqdm', 'docx', 'pypdf'],
];

export const CODE_INTERPRETER_RECIPE: ImageRecipe = {
  from: 'base',
  packages: [
    // Without it numpy gets the reference BLAS, which is many times slower.
    'libopenblas0-pthread',
    // The installers of kernels call its `jupyter kernelspec`.
    'jupyter-client',
    ...PYTHON_LIBRARIES.map((name) => `python3-${name}`),
  ],
  files: {
    '/etc/stockade/services/interpreter': '',
    '/root/.jupyter/start-up.sh':
      '#!/bin/sh\n# Templates written for E2B run this. Stockade starts the interpreter itself.\n',
  },
  // matplotlib lists the fonts once for each user, which would otherwise delay the first chart of every sandbox.
  script: `
    chmod 0711 /root
    chmod 0755 /root/.jupyter
    (cd /usr/lib/python3/dist-packages && find pandas scipy sklearn matplotlib sympy networkx -name tests -prune -exec rm -r {} +)
    list_fonts='import matplotlib.font_manager'
    HOME=/root python3 -c "$list_fonts"
    HOME=/home/${GUEST_USER.name} setpriv --reuid ${GUEST_USER.uid} --regid ${GUEST_USER.gid} --clear-groups python3 -c "$list_fonts"
  `,
};
