// Source code beside its translation. `make` comes from elements.js.

function render({ model, el }) {
  const scroll = make('div', { className: 'ck-diff' });
  el.append(scroll);
  let linked = [];

  // Code is set as text, never as HTML. Odd pieces are the ones that changed.
  const side = (number, pieces, css) => [
    make('span', { className: 'ck-diff-number' }, number ? String(number) : ''),
    make('code', { className: css }, ...pieces.map((text, i) => (i % 2 ? make('mark', {}, text) : text))),
  ];

  function draw() {
    linked = [];
    const rows = model.get('rows').map((row) => {
      const css = row.gap ? 'ck-diff-gap' : row.changed ? 'ck-diff-changed' : '';
      const element = make('div', { className: `ck-diff-row ${css}` },
        ...side(row.left, row.before, 'ck-diff-before'), ...side(row.right, row.after, 'ck-diff-after'));
      if (row.nodes.length) {
        const next = () => {
          model.set('selected', row.nodes[(row.nodes.indexOf(model.get('selected')) + 1) % row.nodes.length]);
          model.save_changes();
        };
        Object.assign(element, { tabIndex: 0, onclick: next, onkeydown: (event) => event.key === 'Enter' && next() });
        linked.push([element, row.nodes]);
      }
      return element;
    });
    const titles = [...side(0, ['PyTorch'], ''), ...side(0, ['Paddle'], '')];
    const head = make('div', { className: 'ck-diff-row ck-diff-head' }, ...titles);
    const empty = make('div', { className: 'ck-empty' }, 'No source code is on show.');
    scroll.replaceChildren(rows.length ? head : empty, ...rows);
    mark();
  }

  function mark() {
    for (const [element, nodes] of linked) {
      if (element.classList.toggle('ck-diff-selected', nodes.includes(model.get('selected')))) {
        const top = element.offsetTop - scroll.scrollTop;
        if (top < 30 || top > scroll.clientHeight - 30) scroll.scrollTop = element.offsetTop - scroll.clientHeight / 2;
      }
    }
  }

  model.on('change:rows', draw);
  model.on('change:selected', mark);
  draw();
  requestAnimationFrame(mark);
}

export default { render };
