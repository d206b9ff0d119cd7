// The widget around Netron's frame. `make` comes from elements.js.
const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength).slice();

// Netron is asked for, not kept in a trait, so that it is never saved with a notebook.
function fetchNetron(model) {
  return new Promise((resolve) => {
    model.on('msg:custom', function receive(message, [packed]) {
      model.off('msg:custom', receive);
      resolve(new Response(new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream('gzip'))).json());
    });
    model.send('netron');
  });
}

function render({ model, el }) {
  const frame = make('iframe', { title: `${model.get('title')} graph` });
  const notice = make('div', { className: 'ck-empty' });
  const note = make('span', { role: 'status' });
  frame.sandbox = 'allow-scripts allow-downloads';
  el.classList.add('ck-graph');
  el.append(make('div', { className: 'ck-caption' }, make('b', {}, model.get('title')), note), notice);
  const annotate = () => { note.textContent = note.title = model.get('note'); };
  annotate();
  let netron = null;
  let loaded = false;
  let visible = false;
  let stale = true;
  const post = (message) => loaded && frame.contentWindow?.postMessage(message, '*');
  const mark = () => stale || post({ type: 'mark', marks: model.get('marks') });
  const select = () => stale || post({ type: 'select', layer: model.get('selected') });
  const followTheme = () => post({ type: 'theme', dark: document.body.dataset.jpThemeLight === 'false' });

  function say(text) {
    notice.textContent = text;
    notice.style.display = text ? '' : 'none';
    frame.style.display = text ? 'none' : '';
  }

  // Text has no size while it is hidden, so a graph that was laid out then would overlap itself.
  async function update() {
    const { bytes, layers, boxes, outer } = model.get('drawing');
    if (!bytes) return say('Convert a model to see its graph here.');
    if (!visible || !stale) return;
    if (!netron) {
      say('Starting Netron…');
      netron = fetchNetron(model);
      frame.srcdoc = (await netron).page;
      el.append(frame);
      return say('');
    }
    if (!loaded) return;
    say('');
    stale = false;
    delete frame.dataset.nodes;
    delete frame.dataset.selected;
    post({ type: 'draw', bytes: bytesOf(bytes), layers, boxes, outer });
    mark();
    select();
  }

  async function receive({ source, data }) {
    if (source !== frame.contentWindow) return;
    if (data.type === 'loaded') { // again each time that the notebook moves the cell
      const { files } = await netron;
      loaded = stale = true;
      followTheme();
      post({ type: 'start', files });
      update();
    } else if (data.type === 'drawn') {
      frame.dataset.nodes = data.nodes;
    } else if (data.type === 'failed') {
      say(`Netron could not draw this graph: ${data.text}`);
    } else if (data.type === 'selected') {
      frame.dataset.selected = data.layer;
    } else if (data.type === 'opened') {
      model.send({ open: data.box });
    } else if (data.type === 'clicked') {
      model.set('selected', data.layer);
      model.save_changes();
    }
  }

  const theme = new MutationObserver(followTheme);
  const size = new ResizeObserver(() => {
    visible = el.offsetWidth > 0;
    stale ||= !visible && !frame.dataset.nodes; // hidden halfway through a drawing
    update();
  });
  theme.observe(document.body, { attributeFilter: ['data-jp-theme-light'] });
  size.observe(el);
  addEventListener('message', receive);
  model.on('change:drawing', () => { stale = true; update(); });
  model.on('change:note', annotate);
  model.on('change:marks', mark);
  model.on('change:selected', select);
  return () => {
    removeEventListener('message', receive);
    theme.disconnect();
    size.disconnect();
  };
}

export default { render };
