// Runs inside the sandboxed frame: starts Netron's view, and obeys the widget's messages in order.
(() => {
  const report = (message) => parent.postMessage(message, '*');
  const asUrl = (source) => URL.createObjectURL(new Blob([source], { type: 'text/javascript' }));
  let view, BinaryStream, darkRules;
  let layers = {};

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

  const layerOf = (node) => (Object.hasOwn(layers, node.name) ? layers[node.name] : undefined);
  const nodes = () => view.activeTarget?.nodes ?? [];
  let tones = new Map();

  function paint() {
    for (const node of nodes()) {
      const classes = view.target.find(node)?.element?.classList;
      for (const tone of ['good', 'warn', 'bad', 'plain']) classes?.toggle(`mark-${tone}`, tones.get(layerOf(node)) === tone);
    }
  }

  const commands = {
    async start({ files }) {
      installModules(files);
      ({ BinaryStream } = await import('netron/base.js'));
      const [{ Host }, { View }] = await Promise.all([import('netron/browser.js'), import('netron/view.js')]);
      view = window.__view__ = new (class extends View {
        showNodeProperties(node, source) {
          if (layerOf(node)) report({ type: 'clicked', layer: layerOf(node) });
          // In a narrow frame the sidebar would hide the graph, so it waits for a second click.
          if (this.lastClicked === node || !layerOf(node)) super.showNodeProperties(node, source);
          this.lastClicked = node;
        }
        async render(...what) {
          const status = await super.render(...what);
          paint();
          return status;
        }
      })(offlineHost(Host, files));
      await view.start();
    },

    async draw(message) {
      layers = message.layers;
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
      const chosen = nodes().filter((node) => layer && layerOf(node) === layer);
      if (view.target) view.target.scrollTo(view.target.select(chosen, 'notebook'), 'instant');
    },
  };

  let queue = Promise.resolve();
  addEventListener('message', ({ source, data }) => {
    if (source !== parent) return;
    queue = queue.then(() => commands[data.type](data)).catch((error) => report({ type: 'failed', text: error.message }));
  });
  addEventListener('load', () => report({ type: 'loaded' }));
})();
