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

// A button that is disabled while it works, or that goes away, would leave the focus nowhere.
window.convkitFocus ??= ({ target, detail }) => {
  const panel = detail === 0 && target.matches?.('button') && target.closest('.ck-panel');
  if (!panel) return;
  const watcher = new MutationObserver(() => {
    if (document.activeElement !== target && document.activeElement !== document.body) watcher.disconnect();
    else if (!target.isConnected) panel.querySelector('button:enabled')?.focus();
    else if (!target.disabled) target.focus();
  });
  watcher.observe(panel, { subtree: true, childList: true, attributeFilter: ['disabled'] });
  addEventListener('pointerdown', () => watcher.disconnect(), { once: true, capture: true });
};
addEventListener('click', window.convkitFocus, true);

export default { render({ el }) { el.style.display = 'none'; } };
