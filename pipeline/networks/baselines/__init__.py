"""ResNets and ShuffleNets, matched to a budget or as torchvision ships them."""
