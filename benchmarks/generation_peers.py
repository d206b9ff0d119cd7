"""Convert a model for generation with one converter, and print the seconds that took. `generation.py` runs this.

The clock starts once the converter is imported, and covers loading, converting and saving. No converter verifies.
"""

import sys
import time


def with_convkit(name, task, folder, fused):
    import convkit as ck
    import convkit.hub.loading

    yield
    conversion = ck.map(ck.load(name, task=task))
    (ck.optimize(conversion) if fused else conversion).save(folder)


def with_optimum(name, task, folder, fused):
    from optimum.exporters.onnx import main_export

    yield
    main_export(name, folder, task=task, do_validation=False)


def with_exporters(name, task, folder, fused):
    import torch
    import transformers
    from transformers.exporters import OnnxConfig, OnnxExporter

    yield
    if "speech" in task:
        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=torch.float32)
        inputs = {"input_features": torch.randn(2, model.config.num_mel_bins, 3000), "language": "en"}
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        inputs = {"input_ids": torch.arange(10, 26).reshape(2, 8), "attention_mask": torch.ones(2, 8).long()}
    config = OnnxConfig(dynamic=True, ort_fusions="cpu" if fused else None)
    OnnxExporter().export_for_generation(model, inputs, config).save_pretrained(folder)


if __name__ == "__main__":
    converter, *arguments = sys.argv[1:]
    work = globals()[f"with_{converter.removesuffix('-fused')}"](*arguments, converter.endswith("-fused"))
    next(work)
    import transformers.modeling_utils  # noqa: F401 - transformers imports its parts on first use

    start, busy = time.perf_counter(), time.process_time()
    next(work, None)
    print(f"\n{time.perf_counter() - start} {time.process_time() - busy}")
