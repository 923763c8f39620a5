"""The PyTorch parts that the networks share: backbones, necks, matchers, losses and the trainer."""
