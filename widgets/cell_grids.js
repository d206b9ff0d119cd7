// Shows SVG grids, and reports a click on a cell that can be chosen.
function render({ model, el }) {
  const draw = () => { el.innerHTML = model.get('content'); }; // escaped in Python
  el.onclick = ({ target }) => {
    const cell = target.closest('[data-cell]');
    if (!cell) return;
    model.set('chosen', cell.dataset.cell);
    model.save_changes();
  };
  // One stop for Tab; the arrows then go from cell to cell.
  el.tabIndex = 0;
  el.setAttribute('aria-label', 'Results. The arrow keys choose an element.');
  el.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    const cells = [...new Set([...el.querySelectorAll('[data-cell]')].map((cell) => cell.dataset.cell))];
    if (!step || !cells.length) return;
    event.preventDefault();
    model.set('chosen', cells.at((cells.indexOf(model.get('chosen')) + step) % cells.length));
    model.save_changes();
  };
  model.on('change:content', draw);
  draw();
}

export default { render };
