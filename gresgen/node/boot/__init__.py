"""gresgen-boot, which prepares a node's GPUs at each boot and checks them."""
