// Agreement against size and against latency, with a point for each variant. `make` and `shape` come from elements.js.
const [LEFT, RIGHT, TOP, BOTTOM, LINE, LETTER] = [48, 12, 26, 20, 13, 6.4];

const short = (number) => String(Number(number.toPrecision(3)));

/** Round steps that cover `span` in at most `count`. */
function stepOver(span, count) {
  const power = 10 ** Math.floor(Math.log10(span / count));
  return power * [1, 2, 5, 10].find((each) => each * power * count >= span * 0.999);
}

function render({ model, el }) {
  const sides = ['size', 'latency'].map((key) => ({ key, plot: make('div', { className: 'ck-plot', role: 'group' }) }));
  el.classList.add('ck-variants');
  el.append(...sides.map(({ plot }) => plot));

  function select(name) {
    model.set('selected', name);
    model.save_changes();
  }

  function mark() {
    for (const point of el.querySelectorAll('.ck-point')) {
      point.setAttribute('aria-pressed', point.dataset.name === model.get('selected'));
    }
  }

  function drawSide({ key, plot }) {
    const { points: all = [], terms, timed } = model.get('figure');
    const points = all.filter((point) => point[key] !== null).sort((a, b) => b.agreement - a.agreement || a[key] - b[key]);
    const [width, height, unit] = [plot.clientWidth, plot.clientHeight, key === 'size' ? 'MB' : 'ms'];
    if (!points.length || !width) return plot.replaceChildren(make('div', { className: 'ck-empty' }, 'Press Benchmark for the latency.'));
    const focused = plot.contains(document.activeElement) ? document.activeElement.dataset.name : null;
    const [lack, most] = [Math.max(0.003, ...all.map((point) => 1 - point.agreement)), Math.max(1e-6, ...points.map((point) => point[key]))];
    const [down, across] = [stepOver(lack, 4), stepOver(most, Math.max(2, Math.floor(width / 80)))];
    const [rows, columns] = [Math.min(Math.floor(lack / down) + 1, Math.round(1 / down)), Math.floor(most / across) + 1];
    const x = (value) => LEFT + (value / (columns * across)) * (width - LEFT - RIGHT);
    const y = (agreement) => TOP + ((1 - agreement) / (rows * down)) * (height - TOP - BOTTOM);
    const svg = shape('svg', { width, height });
    plot.ariaLabel = `${terms} against ${key}${key === 'latency' ? timed : ''}, in ${unit}`;
    svg.append(shape('text', { x: 4, y: 11, 'font-weight': 700 }, plot.ariaLabel[0].toUpperCase() + plot.ariaLabel.slice(1)));
    for (let row = 0; row <= rows; row += 1) {
      const level = y(1 - row * down);
      svg.append(shape('path', { class: 'ck-grid', d: `M${LEFT} ${level}H${width - RIGHT}` }));
      svg.append(shape('text', { x: LEFT - 8, y: level + 4, 'text-anchor': 'end' }, Number((1 - row * down).toFixed(4))));
    }
    for (let column = 0; column <= columns; column += 1) {
      const anchor = column === columns ? 'end' : 'middle';
      svg.append(shape('text', { x: x(column * across), y: height - 4, 'text-anchor': anchor }, short(column * across)));
    }
    // A label moves down until it covers no point and no other label.
    const taken = points.map((point) => ({ from: x(point[key]) - 5, to: x(point[key]) + 5, level: y(point.agreement) }));
    for (const point of points) {
      const [cx, cy, length] = [x(point[key]), y(point.agreement), point.name.length * LETTER];
      const from = cx + 8 + length > width ? cx - 8 - length : cx + 8;
      const box = { from, to: from + length, level: cy };
      while (taken.some((other) => other.from < box.to && box.from < other.to && Math.abs(other.level - box.level) < LINE - 1)) box.level += LINE;
      taken.push(box);
      const title = `${point.name}: ${point.text}, ${short(point[key])} ${unit}`;
      const group = shape('g', { class: 'ck-point', role: 'button', tabindex: 0, 'aria-label': title, 'data-name': point.name });
      if (box.level !== cy) group.append(shape('path', { style: 'stroke: var(--ck-dim); stroke-width: 0.8', d: `M${cx} ${cy}V${box.level}h${from > cx ? 6 : -6}` }));
      const place = from > cx ? { x: from } : { x: box.to, 'text-anchor': 'end' };
      group.append(shape('title', {}, title), shape('circle', { cx, cy, r: 5 }), shape('text', { ...place, y: box.level + 4 }, point.name));
      group.onclick = () => select(point.name);
      group.onkeydown = (event) => {
        if (event.key !== 'Enter' && event.key !== ' ') return;
        event.preventDefault();
        select(point.name);
      };
      svg.append(group);
    }
    plot.replaceChildren(svg);
    [...svg.querySelectorAll('.ck-point')].find((point) => point.dataset.name === focused)?.focus();
    mark();
  }

  const draw = () => sides.forEach(drawSide);
  const size = new ResizeObserver(draw);
  size.observe(el);
  model.on('change:figure', draw);
  model.on('change:selected', mark);
  return () => size.disconnect();
}

export default { render };
