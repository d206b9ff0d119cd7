// Reads jobs from a JSON file, does each with transformers.js as its users would, and prints the answers.
import { readFileSync } from "node:fs";
import * as T from "@huggingface/transformers";

T.env.allowRemoteModels = false;
const greedy = { max_new_tokens: 20, do_sample: false, num_beams: 1 };
const first = (result) => (Array.isArray(result) ? result[0] : result);
const tensor = ({ type, data, dims }) =>
  new T.Tensor(type, type === "int64" ? BigInt64Array.from(data, BigInt) : Float32Array.from(data), dims);

const tasks = {
  async "text-generation"({ folder, given }) {
    const generate = await T.pipeline("text-generation", folder);
    generate.tokenizer.pad_token_id ??= generate.tokenizer.eos_token_id;
    return (await generate(given, greedy)).map((each) => first(each).generated_text);
  },
  async "text2text-generation"({ folder, given }) {
    const tokenizer = await T.AutoTokenizer.from_pretrained(folder);
    const model = await T.AutoModelForSeq2SeqLM.from_pretrained(folder);
    const ids = await model.generate({ ...tokenizer(given, { padding: true }), ...greedy });
    // It goes on with a row that has ended, until all end at once.
    const end = (row) => row.indexOf(BigInt(tokenizer.eos_token_id), 1) + 1 || row.length;
    return ids.tolist().map((row) => tokenizer.decode(row.slice(0, end(row)), { skip_special_tokens: true }));
  },
  async "automatic-speech-recognition"({ folder, given }) {
    const transcribe = await T.pipeline("automatic-speech-recognition", folder);
    return [(await transcribe(Float32Array.from(given), { ...greedy, language: "en", task: "transcribe" })).text];
  },
  async "feature-extraction"({ folder, given }) {
    const tokenizer = await T.AutoTokenizer.from_pretrained(folder);
    const model = await T.AutoModel.from_pretrained(folder);
    return (await model(tokenizer(given, { padding: true }))).sentence_embedding.tolist();
  },
  async tokens({ folder, given, kind }) {
    const model = await T[kind].from_pretrained(folder);
    const inputs = Object.fromEntries(Object.entries(given).map(([name, each]) => [name, tensor(each)]));
    return (await model.generate({ ...inputs, ...greedy, max_new_tokens: 6 })).tolist().map((row) => row.map(Number));
  },
};

const answers = [];
for (const job of JSON.parse(readFileSync(process.argv[2], "utf8"))) answers.push(await tasks[job.task](job));
console.log(JSON.stringify(answers));
