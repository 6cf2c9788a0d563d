"""The loihi target: stock neurons in the chip's number formats."""
