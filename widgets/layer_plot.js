// Error by layer, drawn at the size that it is given so that its text keeps its size. `make` and `shape` come from elements.js.
const FLOOR = -6; // a log scale has no place for an exact match
const [LEFT, RIGHT, TOP, BOTTOM] = [40, 10, 6, 18];

function render({ model, el }) {
  const plot = make('div', { className: 'ck-plot', tabIndex: 0, role: 'slider', ariaLabel: 'Error by layer' });
  const cursor = make('div', { className: 'ck-cursor' });
  const legend = make('div', { className: 'ck-foot' });
  el.classList.add('ck-plot-box');
  el.append(plot, legend);
  const names = () => model.get('figure').names ?? [];
  const step = () => (plot.clientWidth - LEFT - RIGHT) / names().length;
  const x = (index) => LEFT + (index + 0.5) * step();
  const within = (index) => Math.max(0, Math.min(names().length - 1, index));
  const indexAt = (event) => within(Math.floor((event.clientX - plot.getBoundingClientRect().left - LEFT) / step()));

  function select(index) {
    if (!names().length) return;
    model.set('selected', names()[within(index)]);
    model.save_changes();
  }

  function moveCursor() {
    const index = names().indexOf(model.get('selected'));
    cursor.dataset.name = names()[index] ?? '';
    cursor.style.cssText = index < 0 ? 'display: none' : `left: ${x(index)}px; top: ${TOP}px; bottom: ${BOTTOM}px`;
    plot.ariaValueNow = index;
    plot.ariaValueMax = names().length - 1;
    plot.ariaValueText = model.get('figure').titles?.[index] ?? 'no layer';
  }

  function draw() {
    const { note, shown, overlay } = model.get('figure');
    legend.replaceChildren();
    if (!shown) return plot.replaceChildren(make('div', { className: 'ck-empty' }, note ?? ''));
    const key = (css, text) => legend.append(make('span', {}, make('i', { className: css }), text));
    const culprits = shown.isolated.map((ratio) => (ratio > 1 ? ratio : null));
    const skipped = shown.isolated.map((ratio, index) => (ratio === null && shown.accumulated[index] === null ? 0 : null));
    legend.append(make('b', {}, 'Error ÷ tolerance, by layer'));
    key('ck-isolated', 'isolated');
    key('ck-accumulated', 'accumulated');
    if (culprits.some(Boolean)) key('ck-culprit', 'culprit');
    if (skipped.includes(0)) key('ck-skipped', 'not compared');
    if (overlay) key('ck-overlay', overlay.label);

    const [width, height] = [plot.clientWidth, plot.clientHeight];
    const all = [shown, overlay].flatMap((each) => (each ? [...each.isolated, ...each.accumulated] : []));
    const ceiling = Math.ceil(Math.log10(all.reduce((most, ratio) => (ratio < 1e30 ? Math.max(most, ratio) : most), 1)) + 0.5);
    const y = (power) => TOP + ((ceiling - power) / (ceiling - FLOOR + 0.5)) * (height - TOP - BOTTOM);
    const level = (ratio) => y(Math.max(FLOOR, Math.min(ceiling, Math.log10(ratio))));
    const points = (ratios) => ratios.flatMap((ratio, index) => (ratio === null ? [] : [`${x(index).toFixed(1)} ${level(ratio).toFixed(1)}`]));
    const line = (css, ratios) => shape('polyline', { class: css, points: points(ratios).join(' ') });
    const marks = (css, ratios, mark = 'h0') => shape('path', { class: css, d: points(ratios).map((at) => `M${at}${mark}`).join('') });
    const svg = shape('svg', { width, height, style: `--dot: ${step() < 3 ? 3 : 5}px` });
    const every = Math.ceil((ceiling - FLOOR) / Math.max(1, (height - TOP - BOTTOM) / 22));
    for (let power = Math.ceil(FLOOR / every) * every; power <= ceiling; power += every) {
      svg.append(shape('path', { class: power ? 'ck-grid' : 'ck-limit', d: `M${LEFT} ${y(power)}H${width - RIGHT}` }));
      svg.append(shape('text', { x: LEFT - 5, y: y(power) + 4, 'text-anchor': 'end' }, power ? `1e${power}` : '1'));
    }
    const stride = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 5000].find((each) => each * step() > 45) ?? 1e5;
    for (let index = 0; index < names().length; index += stride) {
      svg.append(shape('text', { x: x(index), y: height - 4, 'text-anchor': 'middle' }, index));
    }
    if (overlay) svg.append(line('ck-overlay', overlay.accumulated), marks('ck-overlay', overlay.isolated, step() < 8 ? 'm-1-1h2v2h-2z' : 'm-3-3h6v6h-6z'));
    svg.append(line('ck-accumulated', shown.accumulated), marks('ck-skipped', skipped, 'm0-3v6'));
    svg.append(marks('ck-isolated', shown.isolated.map((ratio) => (ratio > 1 ? null : ratio))));
    svg.append(marks('ck-culprit', culprits, 'm-4-4l8 8m0-8l-8 8'));
    plot.replaceChildren(svg, cursor);
    moveCursor();
  }

  plot.onclick = (event) => select(indexAt(event));
  plot.onmousemove = (event) => { plot.title = model.get('figure').titles?.[indexAt(event)] ?? ''; };
  plot.onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!move) return;
    event.preventDefault();
    select(names().indexOf(model.get('selected')) + move);
  };
  const size = new ResizeObserver(draw);
  size.observe(plot);
  model.on('change:figure', draw);
  model.on('change:selected', moveCursor);
  return () => size.disconnect();
}

export default { render };
