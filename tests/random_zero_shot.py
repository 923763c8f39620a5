"""Tiny zero-shot detectors with random weights, saved as transformers saves them."""

from string import ascii_lowercase

import torch
import transformers

LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
LAYERS |= {"num_hidden_layers": 1}
SWIN = {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "out_indices": [2, 3, 4]}


def clip_tokenizer():
    """A token for each letter. The end of the text has the highest id, as CLIP's has."""
    letters = [*ascii_lowercase, *(f"{letter}</w>" for letter in ascii_lowercase)]
    tokens = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return transformers.CLIPTokenizer(vocabulary, [], pad_token="!", model_max_length=32)


def owl(kind):
    text = LAYERS | {"vocab_size": 55, "max_position_embeddings": 32}
    text |= {"bos_token_id": 53, "eos_token_id": 54}
    vision = LAYERS | {"image_size": 64, "patch_size": 16}
    config = getattr(transformers, f"{kind}Config")(
        text_config=text, vision_config=vision, projection_dim=16
    )
    images = getattr(transformers, f"{kind}ImageProcessor")(size={"height": 64, "width": 64})
    return config, getattr(transformers, f"{kind}Processor")(images, clip_tokenizer())


def grounding_dino(kind):
    """Its code takes the ids of [CLS], [SEP] and the full stop from BERT's vocabulary."""
    known = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}
    known |= {1030: "disc", 1031: "long", 1032: "bar"}
    vocabulary = {known.get(number, f"[unused{number}]"): number for number in range(1033)}
    config = getattr(transformers, f"{kind}Config")(
        backbone_config=transformers.SwinConfig(**SWIN),
        text_config=LAYERS | {"model_type": "bert", "vocab_size": 1033},
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=12,
    )
    size = {"shortest_edge": 128, "longest_edge": 256}
    images = transformers.GroundingDinoImageProcessor(size=size)
    tokenizer = transformers.BertTokenizer(vocabulary)
    return config, transformers.GroundingDinoProcessor(images, tokenizer)


def omdet(_):
    text = LAYERS | {"model_type": "clip_text_model", "vocab_size": 55, "eos_token_id": 54}
    config = transformers.OmDetTurboConfig(
        text_config=text,
        backbone_config=transformers.SwinConfig(**SWIN),
        encoder_in_channels=[16, 32, 64],
        text_projection_in_dim=16,
        text_projection_out_dim=16,
        class_embed_dim=16,
        decoder_num_layers=1,
        num_queries=12,
        image_size=128,
        apply_layernorm_after_vision_backbone=False,
    )
    images = transformers.DetrImageProcessor(size={"height": 128, "width": 128}, do_pad=False)
    return config, transformers.OmDetTurboProcessor(images, clip_tokenizer())


KINDS = {"OwlViT": owl, "Owlv2": owl, "OmDetTurbo": omdet}
KINDS |= {"GroundingDino": grounding_dino, "MMGroundingDino": grounding_dino}


def save_zero_shot(folder, kind="OwlViT"):
    torch.manual_seed(0)
    config, processor = KINDS[kind](kind)
    network = transformers.AutoModelForZeroShotObjectDetection.from_config(config)
    for name, weights in network.named_parameters():
        if name.startswith(("box_head", "class_head")):  # OWL's own start saturates every sigmoid
            torch.nn.init.normal_(weights, 0, 0.1)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
