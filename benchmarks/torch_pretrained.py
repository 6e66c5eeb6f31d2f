"""Pretrained models from Hugging Face, of other families than those that the kernels were tuned on."""

import torch
from torch import nn
from torch_networks import SAMPLES, Network, images


class FirstOutput(nn.Module):
    """Leaves out the caches and the pooled forms that a model of `transformers` also returns."""

    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x):
        return self.model(x, **self.options)[0]


def pretrained(kind, name):
    import transformers

    return getattr(transformers, kind).from_pretrained(name)


def whisper_encoder(_):
    encoder = pretrained("WhisperModel", "openai/whisper-tiny").encoder
    return Network(FirstOutput(encoder), {"log_mel": torch.randn(SAMPLES, 80, 3000) / 3}, ["states"], {})


def dinov2(_):
    module = FirstOutput(pretrained("Dinov2Model", "facebook/dinov2-small"))
    return Network(module, {"pixel_values": images(224)}, ["states"], {})


def distilgpt2(_):
    module = FirstOutput(pretrained("GPT2LMHeadModel", "distilbert/distilgpt2"), use_cache=False)
    return Network(module, {"input_ids": torch.randint(50257, (SAMPLES, 32))}, ["logits"], {})


def wav2vec2(_):
    module = FirstOutput(pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"))
    return Network(module, {"sound": torch.randn(SAMPLES, 16000)}, ["logits"], {})


def resnet50(_):
    module = FirstOutput(pretrained("ResNetForImageClassification", "microsoft/resnet-50"))
    return Network(module, {"pixel_values": images(224)}, ["logits"], {})


PRETRAINED = {make.__name__: make for make in (whisper_encoder, dinov2, distilgpt2, wav2vec2, resnet50)}
