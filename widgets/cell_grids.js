// Shows SVG grids, and reports a click on a cell that can be chosen.
function render({ model, el }) {
  const draw = () => { el.innerHTML = model.get('content'); }; // escaped in Python
  el.onclick = ({ target }) => {
    const cell = target.closest('[data-cell]');
    if (!cell) return;
    model.set('chosen', cell.dataset.cell);
    model.save_changes();
  };
  model.on('change:content', draw);
  draw();
}

export default { render };
