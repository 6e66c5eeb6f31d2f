"""Writes NAME.onnx as an exporter makes it, NAME.npz with samples, and NAME.json with its input shapes."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import torch
from onnxscript import opset18
from torch_networks import NETWORKS, sentences
from torch_pretrained import PRETRAINED

ALL_BOXES = 2**63 - 1


def nms_for_dynamo(boxes, scores, threshold: float):
    boxes, scores = opset18.Unsqueeze(boxes, [0]), opset18.Unsqueeze(scores, [0, 1])
    kept = opset18.NonMaxSuppression(boxes, scores, [ALL_BOXES], [threshold])
    return opset18.Squeeze(opset18.Gather(kept, [2], axis=1), [1])


@torch.onnx.symbolic_helper.parse_args("v", "v", "f")
def nms_for_torchscript(g, boxes, scores, threshold):
    def listed(*numbers):
        return g.op("Constant", value_t=torch.tensor(numbers))

    boxes, scores = g.op("Unsqueeze", boxes, listed(0)), g.op("Unsqueeze", scores, listed(0, 1))
    kept = g.op("NonMaxSuppression", boxes, scores, listed(ALL_BOXES), listed(threshold))
    return g.op("Squeeze", g.op("Gather", kept, listed(2), axis_i=1), listed(1))


def export(network, path, dynamo):
    names = list(network.samples)
    batch = 2 if network.dynamic else 1  # an example's axis of one would be taken as fixed
    example = tuple(samples[:batch] for samples in network.samples.values())
    if dynamo:
        options = {
            "dynamic_shapes": [network.dynamic or None] * len(names),
            "custom_translation_table": {torch.ops.benchmarks.nms.default: nms_for_dynamo},
            "verbose": False,
        }
    else:
        torch.onnx.register_custom_op_symbolic("benchmarks::nms", nms_for_torchscript, 11)
        options = {"dynamic_axes": dict.fromkeys(names, network.dynamic)}
    module = network.module.eval()
    torch.onnx.export(module, example, path, input_names=names, output_names=network.outputs, dynamo=dynamo, **options)
    return network.samples


def download_minilm(path):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    tokens, present = sentences(128, 30522)
    tokens[:, 0] = 101  # every sentence starts with [CLS]
    return {"input_ids": tokens, "attention_mask": present.long(), "token_type_ids": torch.zeros_like(tokens)}


def write(name, folder, tiny):
    torch.manual_seed(0)
    path, (network, _, exporter) = folder / f"{name}.onnx", name.partition("-")
    networks = NETWORKS | PRETRAINED
    samples = download_minilm(path) if name == "minilm" else export(networks[network](tiny), path, exporter == "dynamo")
    np.savez(path.with_suffix(".npz"), **{name: array.numpy() for name, array in samples.items()})
    path.with_suffix(".json").write_text(json.dumps({name: [1, *array.shape[1:]] for name, array in samples.items()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", help="minilm, NETWORK-dynamo or NETWORK-torchscript")
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        write(name, arguments.folder, arguments.tiny)


if __name__ == "__main__":
    main()
