"""The sources that PyTorch trains. Only the `sources` module can be imported without PyTorch."""
