// The op table. Everything from the model is set as text, never as HTML. `make` comes from elements.js.
const BAD = ['unmapped', 'culprit'];
const FILTERS = ['all statuses', ...BAD, 'mapped', 'decomposed', 'custom', 'assumed'];
const NODES_SHOWN = 200;

function badge(status) {
  const [tone, sign] = BAD.includes(status) ? ['bad', '✗'] : status === 'assumed' ? ['warn', '!'] : ['good', '✓'];
  return make('span', { className: `ck-badge ck-${tone}` }, `${sign} ${status}`);
}

const muted = (text) => make('div', { className: 'ck-muted' }, text);
// A long name may break after a dot or an underscore.
const breakable = (text) => text.split(/(?<=[._])/).flatMap((part) => [part, make('wbr')]);
const code = (text) => make('code', {}, ...breakable(text));

function render({ model, el }) {
  const search = make('input', { type: 'search', placeholder: 'Search ops, rules, modules', ariaLabel: 'Search ops', className: 'ck-grow' });
  const filter = make('select', { ariaLabel: 'Filter by status' }, ...FILTERS.map((name) => make('option', {}, name)));
  const scroll = make('div', { className: 'ck-scroll' });
  const foot = make('div', { className: 'ck-foot' });
  const showAll = () => { search.value = ''; filter.selectedIndex = 0; showSelection(); };
  const hidden = make('div', { className: 'ck-hidden', role: 'status' }, 'The search or the filter hides the selected node. ', make('button', { onclick: showAll }, 'Show it'));
  el.classList.add('ck-table');
  el.append(make('div', { className: 'ck-tools' }, search, filter), hidden, scroll, foot);
  let unfolded = null;

  const holds = (nodes) => nodes.some((node) => node.name && node.name === model.get('selected'));

  function select(name) {
    model.set('selected', name);
    model.save_changes();
  }

  // The table is one stop of the Tab key, and the arrows move within it.
  function clickable(row, key, action) {
    const onkeydown = (event) => {
      const rows = [...scroll.querySelectorAll('[data-key]')];
      const at = rows.indexOf(row);
      const next = { ArrowUp: rows[at - 1] ?? row, ArrowDown: rows[at + 1] ?? row, Home: rows[0], End: rows.at(-1) }[event.key];
      if (next) next.focus();
      else if (event.key === 'Enter' || event.key === ' ') action();
      else return;
      event.preventDefault();
    };
    row.dataset.key = key;
    return Object.assign(row, { tabIndex: -1, onclick: action, onkeydown });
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
    const count = make('td', { className: 'ck-number' }, String(nodes.length));
    const element = make('tr', { className: 'ck-op' }, name, count, make('td', {}, badge(row.status)), make('td', {}, code(row.rule)));
    return clickable(element, row.op, () => {
      unfolded = unfolded === row.op ? null : row.op;
      if (unfolded) select(first.name);
      draw();
    });
  }

  function nodeRow(node, index) {
    const parts = [make('span', {}, ...breakable(node.module || node.name)), BAD.includes(node.status) ? badge(node.status) : '', muted(node.line)];
    const element = make('tr', { className: 'ck-node', title: node.reason || node.name }, make('td', { colSpan: 4 }, make('div', {}, ...parts)));
    element.ariaSelected = String(node.name === model.get('selected'));
    element.dataset.name = node.name;
    return clickable(element, `${unfolded} ${index}`, () => select(node.name));
  }

  function draw() {
    const body = make('tbody');
    const focused = scroll.contains(document.activeElement) && document.activeElement.dataset.key;
    for (const row of model.get('rows')) {
      const nodes = matching(row);
      if (nodes.length) body.append(opRow(row, nodes));
      const { reason, line, text } = nodes.find((node) => node.reason) ?? {};
      if (reason) body.append(make('tr', { className: 'ck-reason' }, make('td', { colSpan: 4 }, muted(reason), muted(`${line}  ${text}`))));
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
    const rows = [...body.querySelectorAll('[data-key]')];
    const stop = rows.find((row) => row.dataset.key === focused) ?? body.querySelector('[aria-selected="true"]') ?? rows[0];
    if (stop) stop.tabIndex = 0;
    if (focused) stop?.focus({ preventScroll: true });
    const holder = model.get('rows').find((row) => holds(row.nodes));
    hidden.hidden = !holder || holds(matching(holder));
  }

  function showSelection() {
    const holders = model.get('rows').filter((row) => holds(row.nodes));
    unfolded = (holders.find((row) => row.op === unfolded) ?? holders[0])?.op ?? null;
    draw();
    const row = scroll.querySelector('[aria-selected="true"]');
    if (!row) return;
    // scrollIntoView would move the notebook too.
    const offset = row.getBoundingClientRect().top - scroll.getBoundingClientRect().top;
    if (offset < 24 || offset > scroll.clientHeight - 24) scroll.scrollTop += offset - scroll.clientHeight * 0.7;
  }

  search.oninput = filter.onchange = draw;
  model.on('change:rows change:selected', showSelection);
  model.on('change:summary', draw);
  showSelection();
}

export default { render };
