// The op table. Everything from the model is set as text, never as HTML. `make` comes from elements.js.
const BAD = ['unmapped', 'culprit'];
const FILTERS = ['all statuses', ...BAD, 'mapped', 'decomposed', 'custom'];
const NODES_SHOWN = 200;

function badge(status) {
  const bad = BAD.includes(status);
  return make('span', { className: `ck-badge ck-${bad ? 'bad' : 'good'}` }, `${bad ? '✗' : '✓'} ${status}`);
}

const muted = (text) => make('div', { className: 'ck-muted' }, text);
// A long name may break after a dot or an underscore.
const code = (text) => make('code', {}, ...text.split(/(?<=[._])/).flatMap((part) => [part, make('wbr')]));

function render({ model, el }) {
  const search = make('input', { type: 'search', placeholder: 'Search ops, rules, modules', ariaLabel: 'Search ops', className: 'ck-grow' });
  const filter = make('select', { ariaLabel: 'Filter by status' }, ...FILTERS.map((name) => make('option', {}, name)));
  const scroll = make('div', { className: 'ck-scroll' });
  const foot = make('div', { className: 'ck-foot' });
  el.append(make('div', { className: 'ck-tools' }, search, filter), scroll, foot);
  let unfolded = null;

  function select(name) {
    model.set('selected', name);
    model.save_changes();
  }

  function clickable(row, action) {
    return Object.assign(row, { tabIndex: 0, onclick: action, onkeydown: (event) => event.key === 'Enter' && action() });
  }

  function matching(row) {
    const words = search.value.toLowerCase().split(/\s+/);
    return row.nodes.filter((node) => {
      const text = [row.op, row.rule, ...Object.values(node)].join(' ').toLowerCase();
      return words.every((word) => text.includes(word)) && (filter.selectedIndex === 0 || node.status === filter.value);
    });
  }

  function opRow(row, nodes) {
    const first = nodes.find((node) => BAD.includes(node.status)) ?? nodes[0];
    const name = make('td', {}, make('span', { className: 'ck-fold' }, unfolded === row.op ? '▾' : '▸'), code(row.op));
    if (first.reason) name.append(muted(first.reason), muted(`${first.line}  ${first.text}`));
    const count = make('td', { className: 'ck-number' }, String(nodes.length));
    const element = make('tr', { className: 'ck-op' }, name, count, make('td', {}, badge(row.status)), make('td', {}, code(row.rule)));
    return clickable(element, () => {
      unfolded = unfolded === row.op ? null : row.op;
      if (unfolded) select(first.name);
      draw();
    });
  }

  function nodeRow(node) {
    const cells = [make('td', { colSpan: 2 }, node.module || node.name), make('td', {}, BAD.includes(node.status) ? badge(node.status) : '')];
    const element = make('tr', { className: 'ck-node', title: node.reason || node.name }, ...cells, make('td', {}, muted(node.line)));
    element.ariaSelected = String(node.name === model.get('selected'));
    element.dataset.name = node.name;
    return clickable(element, () => select(node.name));
  }

  function draw() {
    const body = make('tbody');
    for (const row of model.get('rows')) {
      const nodes = matching(row);
      if (nodes.length) body.append(opRow(row, nodes));
      if (unfolded !== row.op) continue;
      const shown = nodes.filter((node, index) => index < NODES_SHOWN || node.name === model.get('selected'));
      body.append(...shown.map(nodeRow));
      if (shown.length < nodes.length) {
        body.append(make('tr', { className: 'ck-node' }, make('td', { colSpan: 4 }, muted(`${nodes.length - shown.length} more; search to find one`))));
      }
    }
    const heads = ['op', 'count', 'status', 'rule'].map((text) => make('th', { className: text === 'count' ? 'ck-number' : '' }, text));
    const advice = model.get('rows').length ? 'No op matches the search and the filter.' : 'Convert a model to list its ops here.';
    const table = make('table', {}, make('thead', {}, make('tr', {}, ...heads)), body);
    scroll.replaceChildren(body.children.length ? table : make('div', { className: 'ck-empty' }, advice));
    foot.textContent = model.get('summary');
  }

  function showSelection() {
    const holdsIt = (row) => row.nodes.some((node) => node.name === model.get('selected'));
    unfolded = model.get('rows').find(holdsIt)?.op ?? null;
    draw();
    const row = scroll.querySelector('[aria-selected="true"]');
    if (!row) return;
    // scrollIntoView would move the notebook too.
    const offset = row.getBoundingClientRect().top - scroll.getBoundingClientRect().top;
    if (offset < 30 || offset > scroll.clientHeight - 30) scroll.scrollTop += offset - scroll.clientHeight / 2;
  }

  search.oninput = filter.onchange = draw;
  model.on('change:rows change:selected', showSelection);
  model.on('change:summary', draw);
  showSelection();
}

export default { render };
