// Runs inside the sandboxed frame: starts Netron's view, and obeys the widget's messages in order.
(() => {
  const report = (message) => parent.postMessage(message, '*');
  const asUrl = (source) => URL.createObjectURL(new Blob([source], { type: 'text/javascript' }));
  const ZOOM = 0.85;
  let view, BinaryStream, darkRules;
  let layers = new Map(), boxes = new Map(), outer = new Map(), newest = null, opened = null;

  // Netron takes the focus whenever it draws, which would end a walk through the table or the plot.
  const { focus } = HTMLElement.prototype;
  HTMLElement.prototype.focus = function focusIfOurs(options) { if (document.hasFocus()) focus.call(this, options); };

  // Netron's modules import each other by relative path, which a blob has none of.
  function installModules(files) {
    const scripts = Object.keys(files).filter((name) => name.endsWith('.js'));
    const imports = scripts.map((name) => [`netron/${name}`, asUrl(files[name].replace(/(from |import\()'\.\//g, "$1'netron/"))]);
    const map = document.createElement('script');
    map.type = 'importmap';
    map.textContent = JSON.stringify({ imports: Object.fromEntries(imports) });
    document.head.append(map);
  }

  // The stock host checks its own age, asks for consent and sends analytics. This one does nothing outside.
  function offlineHost(Host, files) {
    const absent = (name) => Promise.reject(new Error(`${name} is not bundled`));
    const matchesNothing = { ModelFactory: class { async match() { return null; } } };
    return new (class extends Host {
      get type() { return 'Notebook'; }
      async view(started) { this._view = started; }
      async start() {}
      event() {}
      openURL() {}
      exception(error) { if (!error.message.includes('not bundled')) report({ type: 'failed', text: error.message }); }
      fetch(name) { return absent(name); }
      async asset(name) { return files[name] ?? absent(name); }
      async require(id) {
        const name = `${id.replace('./', '')}.js`;
        return name in files ? import(`netron/${name}`) : matchesNothing;
      }
      worker() {
        const serve = 'onmessage = ({ data }) => { dagre.layout(data.nodes, data.edges, data.layout, data.state); postMessage(data); };';
        return new Worker(asUrl(`${files['dagre.js'].replace(/^export .*$/m, '')}\n${serve}`));
      }
    })();
  }

  const layerOf = (node) => layers.get(node.name);
  const layersOf = (node) => boxes.get(node.name) ?? [layerOf(node)];
  const WORST_FIRST = ['bad', 'warn', 'good', 'plain'];
  const openBodies = (node) => [...node.attributes ?? [], ...node.blocks ?? []].map((each) => each.value).filter((body) => view.target?.blocks.has(body));
  const nodes = (graph = view.activeTarget) => (graph?.nodes ?? []).flatMap((node) => [node, ...openBodies(node).flatMap((body) => nodes(body))]);
  let tones = new Map(), selected = '';

  function paint() {
    for (const node of nodes()) {
      const classes = view.target.find(node)?.element?.classList;
      const worst = WORST_FIRST.find((tone) => layersOf(node).some((layer) => tones.get(layer) === tone));
      for (const tone of WORST_FIRST) classes?.toggle(`mark-${tone}`, tone === worst);
      classes?.toggle('module', boxes.has(node.name));
    }
  }

  const holding = (wanted) => nodes().filter((node) => layersOf(node).some((each) => each && wanted.includes(each)));

  // A layer in a body that is closed shows as its branch or loop. Each open body keeps its own selection.
  function highlight() {
    const own = holding([selected]);
    const chosen = own.length ? own : holding([outer.get(selected)]);
    const graph = chosen.length ? view.target.find(chosen[0]).context : view.target;
    return graph.select(chosen, 'notebook');
  }

  // With nothing selected, the view opens on the largest module, or else at the top.
  function opening() {
    const size = (node) => layersOf(node).length;
    if (boxes.size) return nodes().reduce((best, node) => (size(node) > size(best) ? node : best));
    const top = (node) => view.target.find(node).element.getBoundingClientRect().top;
    return nodes().reduce((best, node) => (top(node) < top(best) ? node : best), nodes()[0]);
  }

  // Netron would scroll a node just past the edge, where a small frame shows none of its neighbours.
  function centre(elements) {
    const [first, container] = [elements[0]?.getBoundingClientRect(), document.getElementById('target')];
    const inView = (element) => { const box = element.getBoundingClientRect(); return box.top > 16 && box.left > 0 && box.bottom < innerHeight && box.right < innerWidth; };
    if (!first || elements.some(inView)) return;
    container.scrollBy({ left: first.left + first.width / 2 - innerWidth / 2, top: first.top - innerHeight / (elements.length > 1 ? 8 : 3), behavior: 'instant' });
  }

  const commands = {
    async start({ files }) {
      installModules(files);
      ({ BinaryStream } = await import('netron/base.js'));
      const [{ Host }, { View }] = await Promise.all([import('netron/browser.js'), import('netron/view.js')]);
      view = window.__view__ = new (class extends View {
        showNodeProperties(node, source) {
          if (boxes.has(node.name)) {
            opened = layersOf(node);
            return report({ type: 'opened', box: node.name });
          }
          if (layerOf(node)) report({ type: 'clicked', layer: layerOf(node) });
          // In a narrow frame the sidebar would hide the graph, so it waits for a second click.
          if (this.lastClicked === node || !layerOf(node)) super.showNodeProperties(node, source);
          this.lastClicked = node;
        }
        _timeout() {} // these pauses let a spinner show
        async render(...what) {
          const status = await super.render(...what);
          paint();
          return status;
        }
        async refresh(...what) { // a body was opened or closed in place
          await super.refresh(...what);
          paint();
          highlight();
        }
      })(offlineHost(Host, files));
      await view.start();
    },

    async draw(message) {
      // A frame that was just shown again may have no layout yet, and then its text has no size.
      while (message === newest && !document.documentElement.offsetWidth) await new Promise((wake) => setTimeout(wake, 20));
      if (message !== newest) return;
      [layers, boxes, outer] = [message.layers, message.boxes, message.outer].map((each) => new Map(Object.entries(each)));
      const { host } = view;
      await view.open({
        identifier: 'model.onnx',
        stream: new BinaryStream(message.bytes),
        asset: (name) => host.asset(name),
        fetch: (name) => host.fetch(name),
        require: (id) => host.require(id),
        error: (error) => host.exception(error),
      });
      view.show(null);
      if (view.target) view.target.zoom = ZOOM;
      report({ type: 'drawn', nodes: nodes().length });
    },

    // Netron follows the system's theme, and here it must follow JupyterLab's.
    theme({ dark }) {
      const rules = [...document.styleSheets].flatMap((sheet) => [...sheet.cssRules]);
      darkRules ??= rules.filter((rule) => rule.media?.mediaText.includes('prefers-color-scheme'));
      for (const rule of darkRules) rule.media.mediaText = dark ? 'all' : 'not all';
      document.documentElement.style.colorScheme = dark ? 'dark' : 'light';
    },

    mark({ marks }) {
      tones = new Map(Object.entries(marks));
      paint();
    },

    select({ layer }) {
      if (!view.target) return;
      selected = layer;
      const elements = highlight();
      // A box that was clicked keeps the view, wherever the selection is.
      const first = holding(opened ?? [])[0] ?? (layer ? null : opening());
      centre(first ? [view.target.find(first).element] : elements);
      opened = null;
      report({ type: 'selected', layer });
    },
  };

  let queue = Promise.resolve();
  addEventListener('message', ({ source, data }) => {
    if (source !== parent) return;
    if (data.type === 'draw') newest = data;
    queue = queue.then(() => commands[data.type](data)).catch((error) => report({ type: 'failed', text: error.message }));
  });
  addEventListener('resize', () => centre([...document.querySelectorAll('.graph-node.select')]));
  addEventListener('load', () => report({ type: 'loaded' }));
})();
