// matplotlib's figure of error by layer, with a cursor that a click or an arrow key moves.
function render({ model, el }) {
  const plot = Object.assign(document.createElement('div'), { className: 'ck-plot', tabIndex: 0 });
  const cursor = Object.assign(document.createElement('div'), { className: 'ck-cursor' });
  el.append(plot);
  const figure = () => model.get('figure');

  function indexAt(event) {
    const { first, step, names } = figure();
    const box = plot.getBoundingClientRect();
    return Math.max(0, Math.min(names.length - 1, Math.round(((event.clientX - box.left) / box.width - first) / step)));
  }

  function select(index) {
    if (figure().names[index] === undefined) return;
    model.set('selected', figure().names[index]);
    model.save_changes();
  }

  function moveCursor() {
    const { first, step, top, height, names = [] } = figure();
    const index = names.indexOf(model.get('selected'));
    cursor.dataset.name = names[index] ?? '';
    const place = `left: ${100 * (first + index * step)}%; top: ${100 * top}%; height: ${100 * height}%`;
    cursor.style.cssText = index < 0 ? 'display: none' : place;
  }

  function draw() {
    plot.innerHTML = figure().svg ?? ''; // matplotlib draws text as outlines
    plot.append(cursor);
    moveCursor();
  }

  plot.onclick = (event) => select(indexAt(event));
  plot.onmousemove = (event) => { plot.title = figure().titles[indexAt(event)] ?? ''; };
  plot.onkeydown = ({ key }) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (move) select(figure().names.indexOf(model.get('selected')) + move);
  };
  model.on('change:figure', draw);
  model.on('change:selected', moveCursor);
  draw();
}

export default { render };
