// JupyterLab reads plain keys as commands wherever no text is typed: an arrow folds the notebook, and "dd" deletes
// the cell. Within a panel they belong to the panel. Escape, Ctrl and Cmd still reach the notebook.
window.convkitKeys ??= (event) => {
  const plain = !(event.ctrlKey || event.metaKey || event.key === 'Escape');
  event.target.closest?.('.ck-panel')?.toggleAttribute('data-lm-suppress-shortcuts', plain);
};
addEventListener('keydown', window.convkitKeys, true);

// A question appears on the first half of a double click, and the second half must not answer it.
window.convkitClicks ??= (event) => event.detail > 1 && event.target.closest?.('.ck-confirm') && event.stopPropagation();
addEventListener('click', window.convkitClicks, true);

export default { render({ el }) { el.style.display = 'none'; } };
