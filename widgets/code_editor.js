// A text area over a highlighted copy of its text, so that typing, undo and screen readers stay the browser's own.
// `make` comes from elements.js.
const KEYWORDS = 'and as assert async await break class continue def del elif else except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield None True False';
const TOKENS = {
  comment: /#.*/,
  string: /(?:\b[rbfRBF]{1,2})?(?:"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)/,
  meta: /(?<=(?:^|\n) *)@[\w.]+/,
  def: /(?<=\b(?:def|class) +)\w+/,
  keyword: new RegExp(`\\b(?:${KEYWORDS.replaceAll(' ', '|')})\\b`),
  number: /\b\d[\w.]*(?:(?<=e)[+-]\d+)?/,
  property: /(?<=\.)\w+/,
};
const TOKEN = new RegExp(Object.entries(TOKENS).map(([kind, { source }]) => `(?<${kind}>${source})`).join('|'), 'g');
const INDENT = '    ';

function highlighted(text) {
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = Object.keys(TOKENS).find((each) => match.groups[each] !== undefined);
    pieces.push(text.slice(end, match.index), make('span', { className: `ck-${kind}` }, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, text.slice(end), '\n'];
}

function render({ model, el }) {
  const area = make('textarea', { spellcheck: false, wrap: 'off', ariaLabel: model.get('label'), readOnly: model.get('read_only'), placeholder: model.get('placeholder') });
  const [copy, numbers] = ['ck-highlighted', 'ck-gutter'].map((className) => make('div', { className, ariaHidden: 'true' }));
  el.classList.add('ck-code');
  el.append(numbers, make('div', { className: 'ck-text' }, copy, area));
  let leaving = false;

  function draw() {
    copy.replaceChildren(...highlighted(area.value));
    numbers.replaceChildren(...area.value.split('\n').map((_, index) => make('div', { className: index + 1 === model.get('wrong_line') ? 'ck-wrong' : '' }, index + 1)));
    area.onscroll();
  }

  function show() {
    if (area.value !== model.get('value')) area.value = model.get('value');
    draw();
  }

  // Unlike setting the value, this can be undone.
  const insert = (text) => document.execCommand(text ? 'insertText' : 'delete', false, text);

  function indent(outwards) {
    const { value, selectionStart: start, selectionEnd: end } = area;
    if (start === end && !outwards) return insert(INDENT);
    const first = value.slice(0, start).lastIndexOf('\n') + 1;
    const last = `${value}\n`.indexOf('\n', Math.max(start, end - 1));
    const lines = value.slice(first, last);
    const moved = outwards ? lines.replace(/^ {1,4}/gm, '') : lines.replace(/^(?=.)/gm, INDENT);
    if (moved === lines) return;
    area.setSelectionRange(first, last);
    insert(moved);
    if (start !== end) area.setSelectionRange(first, first + moved.length);
  }

  function edit({ key, shiftKey, ctrlKey, metaKey }) {
    const line = area.value.slice(0, area.selectionStart).split('\n').pop();
    const margin = line.match(/^ */)[0];
    if (key === 'Enter' && (shiftKey || ctrlKey || metaKey)) model.send({ text: area.value, submit: true });
    else if (key === 'Enter') insert(`\n${/[:([{] *$/.test(line.replace(/#.*/, '')) ? margin + INDENT : /^ *(return|raise)\b/.test(line) ? margin.slice(4) : margin}`);
    else if (key === 'Tab' && !leaving) indent(shiftKey);
    else if (key === 'Backspace' && line && line === margin && area.selectionStart === area.selectionEnd) {
      area.selectionStart -= margin.length % 4 || 4;
      insert('');
    } else return key === 'Escape' && !leaving;
    return true;
  }

  area.onkeydown = (event) => {
    if (area.readOnly || event.isComposing || event.key === 'Shift') return;
    if (edit(event)) {
      event.preventDefault();
      event.stopPropagation();
    }
    leaving = event.key === 'Escape'; // then Tab moves on
  };
  area.oninput = () => {
    model.set('value', area.value);
    model.save_changes();
  };
  // Changes wait for a busy kernel, and a click on Apply would overtake them. A message does not wait.
  area.onblur = () => area.readOnly || model.send({ text: area.value });
  area.onscroll = () => {
    copy.style.transform = `translate(${-area.scrollLeft}px, ${-area.scrollTop}px)`;
    numbers.scrollTop = area.scrollTop;
  };
  if (area.readOnly) {
    const copyAll = () => { area.select(); document.execCommand('copy'); };
    el.append(make('button', { className: 'jupyter-button ck-copy', onclick: copyAll }, 'Copy'));
  } else {
    // The browser keeps the user's rules by notebook, so that they outlive the cell's output and the kernel.
    const key = `convkit rules ${location.pathname.replace(/^.*?\/(tree|notebooks)\//, '')}`;
    model.on('change:keep', () => model.get('keep') && localStorage.setItem(key, model.get('keep')));
    if (!model.get('keep') && localStorage.getItem(key)) model.send({ kept: localStorage.getItem(key) });
  }
  model.on('change:value', show);
  model.on('change:wrong_line', draw);
  show();
}

export default { render };
