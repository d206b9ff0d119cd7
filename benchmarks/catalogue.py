"""Convert and verify catalogue models with their real weights, by name, at the catalogue's opset.

    python benchmarks/catalogue.py                   the whole catalogue (about 30 GB of downloads)
    python benchmarks/catalogue.py roberta-base ...  these ids, in the catalogue or not
    python benchmarks/catalogue.py --tuning ID       the error, size and latency of each tuned variant

`--resume FILE` keeps the finished cells, so that a second run does only the rest.
"""

import argparse

import convkit as ck
from convkit.hub import catalogue

SENTENCES = [
    "The film was a slow, patient study of a family that has stopped talking.",
    "I would not watch it again.",
    "Funny, warm and far better than its trailer suggests.",
    "A waste of two good actors.",
]


def real_weights(ids: list[str], resume: str | None) -> bool:
    result = ck.sweep(ids or [entry.id for entry in catalogue.entries()], [16], resume=resume, workers=1)
    for cell in result:
        print(f"{cell.model:<44}{cell.status:<10}{cell.seconds:>5.0f} s  {cell.detail}")
    return result.ok


def tuning(model: str) -> None:
    plain = ck.map(ck.load(model, SENTENCES))
    fused = ck.optimize(plain)
    variants = [plain, fused, ck.quantize(plain, "int8"), ck.quantize(fused, "int8"), ck.quantize(plain, "fp16")]
    for variant in variants:
        print(variant, ck.verify(variant, SENTENCES, layers=False), sep="\n", flush=True)
    print(ck.benchmark(variants, batches=[1], lengths=[16, 128], repeats=9, inputs=SENTENCES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ids", nargs="*")
    parser.add_argument("--resume", metavar="FILE")
    parser.add_argument("--tuning", metavar="ID")
    options = parser.parse_args()
    raise SystemExit(tuning(options.tuning) if options.tuning else not real_weights(options.ids, options.resume))
