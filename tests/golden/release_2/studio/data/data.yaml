train: images/train
names: [disc, bar]
